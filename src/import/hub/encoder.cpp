#include "import/hub/encoder.h"

#include <bit>
#include <cmath>

#include "support/error.h"

namespace tw::hub {
namespace {

/// In values. Fetching a row from the file takes a good share of a small model's time for a token.
constexpr std::int64_t kLargestTableInMemory = 1 << 25;
constexpr std::int64_t kDistanceBuckets = 32;

/// MPNet's: half of the buckets are for keys ahead. In each half, eight distances have their own,
/// and then there are two for each doubling.
std::int64_t bucket_of(std::int64_t query_less_key) {
  const std::int64_t distance = std::abs(query_less_key);
  const auto square = static_cast<std::uint64_t>(distance * distance);
  const std::int64_t far = static_cast<std::int64_t>(std::bit_width(square)) + 1;
  return (query_less_key < 0 ? kDistanceBuckets / 2 : 0) +
         (distance < 8 ? distance : std::min(far, kDistanceBuckets / 2 - 1));
}

/// From [buckets, heads] to [heads, 2 * context - 1].
Tensor bias_by_distance(const Tensor& by_bucket, std::int64_t context) {
  const std::int64_t heads = by_bucket.shape()[1];
  const std::vector<float> values = by_bucket.part(0, by_bucket.count()).to<float>();
  Tensor table({DType::kF32, {heads, 2 * context - 1}});
  float* next = table.mutable_span<float>().data();
  for (std::int64_t head = 0; head < heads; ++head) {
    for (std::int64_t distance = 1 - context; distance < context; ++distance)
      *next++ = values[bucket_of(distance) * heads + head];
  }
  return table;
}

}  // namespace

class Encoder::PackBuilder : LayerBuilder {
 public:
  PackBuilder(const Encoder& encoder, Fetch fetch)
      : LayerBuilder(encoder.inventory_, std::move(fetch)),
        encoder_(encoder),
        a_(encoder.architecture_),
        m_(a_.modules) {}

  graph::Graph build(std::int64_t rows, std::int64_t picked) && {
    const ValueId tokens = b_.input("tokens", {DType::kI64, {rows}});
    const ValueId types = b_.input("types", {DType::kI64, {rows}});
    const ValueId firsts = b_.input("firsts", {DType::kI64, {picked}});
    ValueId x = embed(tokens, types);

    const bool classifies = encoder_.encoding_ == Encoding::kLabels;
    const bool averages = classifies && a_.classifies_mean;
    // After the last attention, the other rows would not be read.
    const bool narrows = encoder_.encoding_ != Encoding::kTokens && !averages;
    for (std::size_t layer = 0; layer < a_.slides.size(); ++layer) {
      prefix_ = fmt::format("{}{}.{}.", encoder_.root_, m_.layers, layer);
      x = block(x, layer,
                narrows && layer + 1 == a_.slides.size() ? std::optional(firsts) : std::nullopt);
    }
    prefix_ = encoder_.root_;
    if (norms_first()) x = norm(m_.final_norm, x);
    prefix_.clear();
    if (averages) x = rows_of(means(x), firsts);
    b_.output("encoding", classifies ? classify(x) : x);
    return std::move(b_).finish();
  }

 private:
  bool norms_first() const { return !m_.final_norm.empty(); }
  ValueId norm(std::string_view module, ValueId x) {
    return normalized(module, x, {a_.epsilon}, a_.has_norm_bias);
  }
  ValueId sum(ValueId x, ValueId y) { return b_.apply(Function::kAdd, {x, y}); }
  ValueId by_head(ValueId x) {
    return b_.reshape(x, {b_.dims(x)[0], a_.heads, a_.width / a_.heads});
  }
  ValueId heads_joined(ValueId x) { return b_.reshape(x, {b_.dims(x)[0], a_.width}); }

  /// It adds the inputs of Encoder::at_positions too, before any weight.
  ValueId embed(ValueId tokens, ValueId types) {
    for (const Rope& rope : a_.ropes) {
      const TensorType type{DType::kF32, {b_.shape(tokens)[0], 1, std::ssize(rope.frequencies)}};
      angles_.push_back({b_.input("cosines", type), b_.input("sines", type)});
    }
    std::optional<ValueId> positions;
    if (a_.ropes.empty()) positions = b_.input("positions", b_.type(tokens));
    prefix_ = encoder_.root_;
    ValueId x = lookup(m_.words, {a_.vocabulary, a_.width}, tokens);
    if (a_.token_types > 0) x = sum(x, lookup(m_.token_types, {a_.token_types, a_.width}, types));
    if (positions) x = sum(x, lookup(m_.positions, {a_.positions, a_.width}, *positions));
    return norm(m_.embedding_norm, x);
  }

  std::vector<ValueId> project(ValueId x) {
    const bool is_joint = m_.qkv[1].empty();
    if (is_joint) x = linear(m_.qkv[0], x, 3 * a_.width, a_.has_attention_bias);
    std::vector<ValueId> parts;
    for (std::int64_t i = 0; i < 3; ++i) {
      parts.push_back(by_head(is_joint ? b_.slice(x, 1, i * a_.width, a_.width)
                                       : linear(m_.qkv[i], x, a_.width, a_.has_attention_bias)));
    }
    return parts;
  }

  ValueId attend(ValueId x, bool slides) {
    std::vector<ValueId> operands = project(x);
    enter("attention", "Attention");
    for (int i = 0; i < 2 && !angles_.empty(); ++i) {
      const auto [cosines, sines] = slides ? angles_.back() : angles_.front();
      operands[i] = b_.add(graph::Rotary{}, {operands[i], cosines, sines});
    }
    if (encoder_.distance_bias_) operands.push_back(b_.constant(*encoder_.distance_bias_));
    const auto scale = static_cast<float>(1 / std::sqrt(b_.shape(operands[0]).back()));
    const graph::PackedAttention form{scale, slides ? a_.reach : graph::Attention::kAllKeys};
    return heads_joined(b_.add(form, operands));
  }

  ValueId mlp(ValueId x) {
    if (norms_first()) {
      const auto [gate, up] = halves(m_.up, x, a_.hidden, a_.has_mlp_bias);
      x = b_.apply(Function::kMul, {activated(a_.activation, gate), up});
    } else {
      x = activated(a_.activation, linear(m_.up, x, a_.hidden, a_.has_mlp_bias));
    }
    return linear(m_.down, x, a_.width, a_.has_mlp_bias);
  }

  ValueId block(ValueId x, std::size_t layer, std::optional<ValueId> picked) {
    const auto narrowed = [&](ValueId y) { return picked ? rows_of(y, *picked) : y; };
    // The first layer's input has just had the embedding's norm.
    const ValueId mixed =
        attend(norms_first() && layer > 0 ? norm(m_.attention_norm, x) : x, a_.slides[layer]);
    x = narrowed(x);
    x = sum(linear(m_.attention_out, narrowed(mixed), a_.width, a_.has_attention_bias), x);
    if (norms_first()) return sum(mlp(norm(m_.mlp_norm, x)), x);
    x = norm(m_.attention_norm, x);
    return norm(m_.mlp_norm, sum(mlp(x), x));
  }

  /// Each row gets the mean of its sequence, which is what attention with equal scores gives.
  ValueId means(ValueId x) {
    enter("mean", "Attention");
    x = by_head(x);
    return heads_joined(b_.add(graph::PackedAttention{.scale = 0}, {x, x, x}));
  }

  ValueId classify(ValueId x) {
    x = activated(a_.head_activation, linear(m_.head_dense, x, a_.width, a_.has_head_bias));
    if (!m_.head_norm.empty()) x = norm(m_.head_norm, x);
    return linear(m_.head_out, x, a_.labels, true);
  }

  const Encoder& encoder_;
  const EncoderArchitecture& a_;
  const EncoderModules& m_;
  std::vector<std::array<ValueId, 2>> angles_;
};

Encoder::Encoder(EncoderArchitecture architecture, Encoding encoding, const WeightReader& reader,
                 NamedTensors& matrices)
    : architecture_(std::move(architecture)), encoding_(encoding) {
  const EncoderModules& modules = architecture_.modules;
  if (!reader.has(fmt::format("{}.weight", modules.words))) root_ = modules.root;
  require(encoding != Encoding::kLabels || reader.has(fmt::format("{}.weight", modules.head_out)),
          "the model has no classifier, so it cannot score a text\n  help: use it with Embedder");
  build(2, 1, fetch_into(inventory_, matrices, reader));
  for (const std::string_view module : {modules.words, modules.positions, modules.token_types}) {
    const auto found = matrices.find(fmt::format("{}{}.weight", root_, module));
    if (found == matrices.end() || found->second.count() > kLargestTableInMemory) continue;
    Tensor& table = found->second;
    table = table.part(0, table.count()).reshaped(table.shape());
  }
  if (modules.distance_bias.empty()) return;
  distance_bias_ =
      bias_by_distance(read_weight(reader, fmt::format("{}{}.weight", root_, modules.distance_bias),
                                   {kDistanceBuckets, architecture_.heads}),
                       architecture_.context());
}

graph::Graph Encoder::build(std::int64_t rows, std::int64_t picked, Fetch fetch) const {
  return PackBuilder(*this, std::move(fetch)).build(rows, picked);
}

std::vector<Tensor> Encoder::at_positions(std::span<const std::int64_t> tokens,
                                          Shape positions) const {
  std::vector<Tensor> inputs;
  for (const Rope& rope : architecture_.ropes) {
    for (const Tensor& part : rope.angles(positions)) inputs.push_back(part);
  }
  if (!inputs.empty()) return inputs;
  if (const auto padding = architecture_.padding_token) {
    std::int64_t last = 0;
    for (std::size_t row = 0; row < tokens.size(); ++row) {
      if (positions[row] == 0) last = *padding;
      positions[row] = tokens[row] == *padding ? *padding : ++last;
    }
  }
  return {Tensor::from({DType::kI64, {std::ssize(positions)}}, positions)};
}

}  // namespace tw::hub
