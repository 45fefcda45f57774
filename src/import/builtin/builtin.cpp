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
using Head = VisionTransformer::Head;

constexpr std::array<VisionTransformer, 2> kBuiltins{{
    {"vit-small", 224, 16, 384, 12, 6, 1536, Function::kGeluErf, 1e-12F, Head::kClassifier},
    {"siglip-so400m", 384, 14, 1152, 27, 16, 4304, Function::kGeluTanh, 1e-6F,
     Head::kAttentionPooling},
}};
constexpr std::int64_t kChannels = 3;
constexpr std::int64_t kClasses = 1000;
constexpr const char* kInputName = "pixel_values";

/// Matrices are N(0, 1/sqrt(fan-in)), biases N(0, 0.2) and norm gains U(0.5, 1.5), so that
/// dropping any term shows in the outputs.
class ModelBuilder {
 public:
  ModelBuilder(const VisionTransformer& model, std::int64_t batch) : model_(model), batch_(batch) {}

  graph::Graph build() && {
    ValueId x = embed();
    for (int layer = 0; layer < model_.layers; ++layer) {
      const std::string name = fmt::format("layer{}", layer);
      const ValueId normal = layer_norm(name + "/norm1", x);
      x = add(name + "/residual1", x, attention(name + "/attention", normal, normal));
      x = add(name + "/residual2", x, mlp(name + "/mlp", layer_norm(name + "/norm2", x)));
    }
    x = layer_norm("norm", x);
    if (model_.head == Head::kClassifier) {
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
    if (model_.head == Head::kClassifier)
      x = node("tokens", "Concat", graph::Concat{1}, {token("class_token"), x});
    return add("positions", x, bias("positions.weight", {b_.shape(x)[1], model_.width}));
  }

  const VisionTransformer& model_;
  std::int64_t batch_;
  graph::Builder b_;
  Rng rng_{1};
};

}  // namespace

std::vector<graph::InputSpec> VisionTransformer::inputs() const {
  using Extents = std::vector<graph::InputSpec::Dimension>;
  return {{kInputName, DType::kF32,
           Extents{{0, "batch"}, {kChannels, ""}, {pixels, ""}, {pixels, ""}}}};
}

std::vector<graph::OutputSpec> VisionTransformer::outputs() const {
  using Extents = std::vector<graph::InputSpec::Dimension>;
  if (head == Head::kClassifier)
    return {{"logits", DType::kF32, Extents{{0, "batch"}, {kClasses, ""}}}};
  const std::int64_t side = pixels / patch;
  return {{"last_hidden_state", DType::kF32, Extents{{0, "batch"}, {side * side, ""}, {width, ""}}},
          {"pooler_output", DType::kF32, Extents{{0, "batch"}, {width, ""}}}};
}

graph::Graph VisionTransformer::build(std::int64_t batch) const {
  return ModelBuilder(*this, batch).build();
}

const VisionTransformer& find_builtin(std::string_view name) {
  std::string known;
  for (const VisionTransformer& model : kBuiltins) {
    if (model.name == name) return model;
    known += fmt::format("{}builtin:{}", known.empty() ? "" : ", ", model.name);
  }
  fail("there is no built-in model '{}'; there are {}", name, known);
}

}  // namespace tw
