#include "import/builtin/builtin.h"

#include <array>
#include <cmath>

#include "graph/builder.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/parallel.h"
#include "support/random.h"

namespace tw {
namespace {

using graph::ValueId;
using enum BuiltinEncoder::Kind;

constexpr std::array<BuiltinEncoder, 4> kBuiltins{{
    {"vit-small", kImageClassifier, 384, 12, 6, 1536, Function::kGeluErf, 1e-12F, 224, 16},
    {"siglip-so400m", kImagePooler, 1152, 27, 16, 4304, Function::kGeluTanh, 1e-6F, 384, 14},
    {"minilm-l6", kText, 384, 6, 12, 1536, Function::kGeluErf, 1e-12F},
    {"bert-base", kText, 768, 12, 12, 3072, Function::kGeluErf, 1e-12F},
}};
constexpr std::int64_t kVocabulary = 30522;
constexpr std::int64_t kMostTokens = 512;
constexpr std::int64_t kUsualTokens = 128;
constexpr std::int64_t kChannels = 3;
constexpr std::int64_t kClasses = 1000;
constexpr const char* kInputName = "pixel_values";

/// Matrices are N(0, 1/sqrt(fan-in)), biases N(0, 0.2) and norm gains U(0.5, 1.5), so that
/// dropping any term shows in the outputs.
class ModelBuilder {
 public:
  ModelBuilder(const BuiltinEncoder& model, std::int64_t batch) : model_(model), batch_(batch) {}

  graph::Graph build_for_text(std::int64_t tokens) && {
    require(tokens <= kMostTokens, "builtin:{} takes {} tokens at most, and not {}", model_.name,
            kMostTokens, tokens);
    const ValueId ids = b_.input("input_ids", {DType::kI64, {batch_, tokens}});
    ValueId x = node("words", "Gather", graph::Gather{graph::Gather::Form::kSlices, 0},
                     {normal("words.weight", {kVocabulary, model_.width}, 1), ids});
    const ValueId positions = bias("positions.weight", {kMostTokens, model_.width});
    x = layer_norm("norm", add("positions", x, b_.slice(positions, 0, 0, tokens)));
    for (int layer = 0; layer < model_.layers; ++layer) {
      const std::string name = fmt::format("layer{}", layer);
      x = layer_norm(name + "/norm1",
                     add(name + "/residual1", x, attention(name + "/attention", x, x)));
      x = layer_norm(name + "/norm2", add(name + "/residual2", x, mlp(name + "/mlp", x)));
    }
    b_.output("last_hidden_state", x);
    return std::move(b_).finish();
  }

  graph::Graph build_for_images() && {
    ValueId x = embed();
    for (int layer = 0; layer < model_.layers; ++layer) {
      const std::string name = fmt::format("layer{}", layer);
      const ValueId normal = layer_norm(name + "/norm1", x);
      x = add(name + "/residual1", x, attention(name + "/attention", normal, normal));
      x = add(name + "/residual2", x, mlp(name + "/mlp", layer_norm(name + "/norm2", x)));
    }
    x = layer_norm("norm", x);
    if (model_.kind == kImageClassifier) {
      b_.output(
          "logits",
          linear("classifier", b_.reshape(b_.slice(x, 1, 0, 1), {batch_, model_.width}), kClasses));
    } else {
      b_.output("last_hidden_state", x);
      const ValueId pooled = attention("head/attention", token("head/probe"), x);
      const ValueId result =
          add("head/residual", pooled, mlp("head/mlp", layer_norm("head/norm", pooled)));
      b_.output("pooler_output", b_.reshape(result, {batch_, model_.width}));
    }
    return std::move(b_).finish();
  }

 private:
  ValueId node(const std::string& name, const char* type, const graph::Op& op,
               std::vector<ValueId> operands) {
    b_.set_origin({name, type});
    const ValueId result = b_.add(op, std::move(operands));
    b_.suggest_name(result, name);
    return result;
  }

  ValueId add(const std::string& name, ValueId x, ValueId y) {
    return node(name, "Add", graph::Pointwise{Function::kAdd}, {x, y});
  }

  ValueId normal(const std::string& name, Shape shape, float deviation) {
    Tensor tensor({DType::kF32, std::move(shape)});
    const auto values = tensor.mutable_span<float>();
    constexpr std::int64_t kChunk = 1 << 16;
    const std::uint64_t seed = rng_.next();
    parallel_for(ceil_div(tensor.count(), kChunk), [&](std::int64_t chunk) {
      Rng(Rng(seed + chunk).next())
          .fill_normal(
              values.subspan(chunk * kChunk, std::min(kChunk, tensor.count() - chunk * kChunk)),
              deviation);
    });
    return b_.constant(tensor, name);
  }

  ValueId bias(const std::string& name, Shape shape) {
    return normal(name, std::move(shape), 0.2F);
  }

  /// One learned token, for each image.
  ValueId token(const std::string& name) {
    b_.set_origin({name, "Expand"});
    return b_.expand(bias(name, {1, 1, model_.width}), {batch_, 1, model_.width});
  }

  ValueId linear(const std::string& name, ValueId x, std::int64_t width) {
    const std::int64_t fan_in = b_.shape(x).back();
    const ValueId weight =
        normal(name + ".weight", {fan_in, width}, 1 / std::sqrt(static_cast<float>(fan_in)));
    const ValueId product = node(name, "MatMul", graph::MatMul{}, {x, weight});
    return add(name + "/bias", product, bias(name + ".bias", {width}));
  }

  ValueId layer_norm(const std::string& name, ValueId x) {
    Tensor gain({DType::kF32, {model_.width}});
    for (float& value : gain.mutable_span<float>()) value = 0.5F + rng_.uniform();
    return node(name, "LayerNormalization", graph::Norm{model_.epsilon},
                {x, b_.constant(gain, name + ".weight"), bias(name + ".bias", {model_.width})});
  }

  ValueId mlp(const std::string& name, ValueId x) {
    const ValueId hidden = node(name + "/gelu", "Gelu", graph::Pointwise{model_.gelu},
                                {linear(name + "/up", x, model_.hidden)});
    return linear(name + "/down", hidden, model_.width);
  }

  ValueId attention(const std::string& name, ValueId queries, ValueId context) {
    const std::int64_t size = model_.width / model_.heads;
    const auto heads = [&](const char* role, ValueId x, const Shape& order) {
      return b_.transpose(b_.reshape(linear(name + role, x, model_.width),
                                     {batch_, b_.shape(x)[1], model_.heads, size}),
                          order);
    };
    const ValueId mixed =
        node(name, "Attention", graph::Attention{1 / std::sqrt(static_cast<float>(size))},
             {heads("/query", queries, {0, 2, 1, 3}), heads("/key", context, {0, 2, 3, 1}),
              heads("/value", context, {0, 2, 1, 3})});
    return linear(name + "/output", b_.reshape(b_.swap_axes(mixed, 1, 2), b_.shape(queries)),
                  model_.width);
  }

  ValueId embed() {
    const ValueId pixels =
        b_.input(kInputName, {DType::kF32, {batch_, kChannels, model_.pixels, model_.pixels}});
    const Shape window{model_.patch, model_.patch};
    const ValueId patches =
        node("patches", "Conv", graph::Patches{window, window, {1, 1}, {0, 0, 0, 0}}, {pixels});
    const Shape grid = b_.shape(patches);
    ValueId x = linear("embedding", b_.reshape(patches, {batch_, grid[1] * grid[2], grid[3]}),
                       model_.width);
    if (model_.kind == kImageClassifier)
      x = node("tokens", "Concat", graph::Concat{1}, {token("class_token"), x});
    return add("positions", x, bias("positions.weight", {b_.shape(x)[1], model_.width}));
  }

  const BuiltinEncoder& model_;
  std::int64_t batch_;
  graph::Builder b_;
  Rng rng_{1};
};

}  // namespace

std::vector<graph::InputSpec> BuiltinEncoder::inputs() const {
  using Extents = std::vector<graph::InputSpec::Dimension>;
  if (kind == kText) return {{"input_ids", DType::kI64, Extents{{0, "batch"}, {0, "sequence"}}}};
  return {{kInputName, DType::kF32,
           Extents{{0, "batch"}, {kChannels, ""}, {pixels, ""}, {pixels, ""}}}};
}

std::vector<graph::OutputSpec> BuiltinEncoder::outputs() const {
  using Extents = std::vector<graph::InputSpec::Dimension>;
  if (kind == kText)
    return {
        {"last_hidden_state", DType::kF32, Extents{{0, "batch"}, {0, "sequence"}, {width, ""}}}};
  if (kind == kImageClassifier)
    return {{"logits", DType::kF32, Extents{{0, "batch"}, {kClasses, ""}}}};
  const std::int64_t side = pixels / patch;
  return {{"last_hidden_state", DType::kF32, Extents{{0, "batch"}, {side * side, ""}, {width, ""}}},
          {"pooler_output", DType::kF32, Extents{{0, "batch"}, {width, ""}}}};
}

graph::Dimensions BuiltinEncoder::usual_dimensions() const {
  if (kind == kText) return {{"batch", 1}, {"sequence", kUsualTokens}};
  return {{"batch", 1}};
}

graph::Graph BuiltinEncoder::build(const Shape& input) const {
  ModelBuilder builder(*this, input[0]);
  return kind == kText ? std::move(builder).build_for_text(input[1])
                       : std::move(builder).build_for_images();
}

const BuiltinEncoder& find_builtin(std::string_view name) {
  std::string known;
  for (const BuiltinEncoder& model : kBuiltins) {
    if (model.name == name) return model;
    known += fmt::format("{}builtin:{}", known.empty() ? "" : ", ", model.name);
  }
  fail("there is no built-in model '{}'; there are {}", name, known);
}

}  // namespace tw
