#include "targets/cpu/weights.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/memory.h"
#include "support/parallel.h"
#include "tiled/weight_formats.h"
#include "tiled/weight_names.h"

namespace tw::cpu {
namespace {

using tiled::digest_of;
using tiled::text_of;

using kernels::Packing;

Packing own_packing(DType dtype) {
  return dtype == DType::kF16    ? Packing::kF16
         : dtype == DType::kBF16 ? Packing::kBF16
                                 : Packing::kF32;
}

bool is_exact(Packing packing, DType dtype) {
  return dtype != DType::kF64 && (packing == Packing::kF32 || packing == own_packing(dtype) ||
                                  (packing == Packing::kBF16Pairs && dtype == DType::kBF16));
}

/// Enough for every weight with its padding, as a rule. Only what is used becomes resident, whereas
/// each further block would end in a huge page that is partly empty.
std::size_t first_block_for(const NamedTensors& weights) {
  std::size_t bytes = kHugePage;
  for (const auto& [name, tensor] : weights) bytes += tensor.count() * sizeof(float);
  return bytes + bytes / 16;
}

/// For a matrix that stays in floats.
Packing packing_of_floats(const formats::Source& source, const std::optional<FilterUse>& use,
                          const formats::Quantizer& quantizer) {
  const bool is_layer =
      source.inputs >= formats::kFewestRoundedInputs && source.role != formats::Role::kRouter;
  const bool asks_for_bf16 = is_layer && quantizer.precision == DType::kBF16;
  const bool in_pairs = asks_for_bf16 && kernels::can_multiply_pairs();
  if (use) {
    // Winograd in float32 beats the direct way in bfloat16, except in wide layers, whose images are
    // small and whose time goes into reading weights.
    constexpr std::int64_t kWideLayer = 256L * 256;
    const bool is_faster =
        !use->winograd_takes_it || use->shape.channels * use->shape.filters >= kWideLayer;
    return in_pairs && is_faster && source.role == formats::Role::kFilter ? Packing::kBF16Pairs
                                                                          : Packing::kF32;
  }
  if (asks_for_bf16) return in_pairs ? Packing::kBF16Pairs : Packing::kBF16;
  const bool widens = is_layer && quantizer.decodes && quantizer.precision == DType::kF32;
  return widens ? Packing::kF32 : own_packing(source.parts[0].tensor.dtype());
}

}  // namespace

std::string Weights::Form::key() const {
  return fmt::format("{} {} {} {} {} {} {}", text_of(matrix),
                     quantized ? to_string(*quantized) : "", inner, index_of(role), others,
                     filters ? filters->shape.groups : 0, filters && filters->winograd_takes_it);
}

bool Weights::Form::holds_all(const TensorType& type) const {
  const Shape& shape = matrix.shape;
  if (has_bytes()) return false;  // Bytes are small, and so are kept.
  if (element_count(shape) != type.count() || packed->is_rearranged()) return false;
  if (!quantized && !is_exact(packed->packing(), type.dtype)) return false;
  if (shape.size() == 3) return matrix == transposed({shape[2], shape[1], shape[0]}, {2, 1, 0});
  if (!quantized)
    return matrix.strides == Shape{shape[1], 1} || matrix.strides == Shape{1, shape[0]};
  return matrix.strides == Shape{shape[1], 1} &&
         packed->coded()->padded_rows() * quantized->bits >= 8 * shape[1];
}

Weights::Weights(NamedTensors weights, formats::Quantizer quantizer)
    : pool_(first_block_for(weights), huge_pages()), quantizer_(std::move(quantizer)) {
  for (auto& entry : weights)
    weights_[entry.first] = {entry.second.type(), std::move(entry.second)};
}

tiled::WeightSource Weights::source() {
  return {[this](const std::string& name) { return weights_.at(name).type; },
          [this](const std::string& name) { return plain(name); }};
}

void Weights::adopt_matrices(graph::Graph& graph, bool may_add) {
  tiled::offer_matrices(graph, [&](const std::string& name, const Tensor& tensor) {
    if (may_add) weights_.try_emplace(name, Weight{tensor.type(), tensor});
    return weights_.contains(name);
  });
}

const Tensor& Weights::restored(Weight& weight) {
  if (weight.plain) return *weight.plain;
  const Form& form = *std::ranges::find_if(
      weight.forms, [&](const Form& each) { return each.holds_all(weight.type); });
  if (form.quantized) {
    form.packed->unpack_codes(weight.plain.emplace(weight.type));
    return *weight.plain;
  }
  Tensor values({DType::kF32, weight.type.shape});
  const Shape& strides = form.matrix.strides;
  if (strides.size() == 2) {
    form.packed->unpack({values.mutable_span<float>().data(), strides[0], strides[1]});
  } else {
    form.packed->unpack({values.mutable_span<float>().data(), form.matrix.shape[2]});
    values =
        read_strided(values, transposed(form.matrix.shape, {2, 1, 0})).reshaped(weight.type.shape);
  }
  return weight.plain.emplace(values.cast(weight.type.dtype));
}

Tensor Weights::plain(const std::string& name) {
  Weight& weight = weights_.at(name);
  weight.read_plain = true;
  return restored(weight);
}

Tensor Weights::contents_of(const tiled::Buffer& buffer) {
  return buffer.contents ? *buffer.contents : plain(buffer.weight_name);
}

Weights::Shared Weights::packed(const tiled::Program& program, tiled::WeightId id,
                                std::int64_t inner, const std::optional<FilterUse>& filters) {
  const auto& [parts, quantized, role] = program.weights[id];
  const auto others = std::span(parts).subspan(1);
  Form form{parts[0].layout, quantized, inner, filters, quantizer_.as_it_matters(role)};
  for (const tiled::View& view : others) {
    const tiled::Buffer& buffer = program.buffers[view.buffer];
    form.others +=
        (buffer.contents ? digest_of(*buffer.contents) : buffer.weight_name) + text_of(view.layout);
  }
  const auto with_others = [&] {
    for (const tiled::View& view : others)
      form.pending.push_back(read_strided(contents_of(program.buffers[view.buffer]), view.layout));
    return std::move(form);
  };

  const tiled::Buffer& source = program.buffers[parts[0].buffer];
  if (!source.contents) {
    Weight& weight = weights_.at(source.weight_name);
    for (const Form& known : weight.forms) {
      if (known.matrix == form.matrix && known.others == form.others && known.filters == filters &&
          known.role == form.role && (!quantized || known.key() == form.key()))
        return known.packed;
    }
    form.name = tiled::name_of(program, id);
    if (parts[0].count() == weight.type.count() || role == formats::Role::kExpert)
      return add_form(weight, with_others(), &pool_);
    // A slice may differ with each shape, so it needs memory that can be freed.
    const bool is_large = parts[0].count() * sizeof(float) >= 4 * kHugePage;
    return add_form(weight, with_others(),
                    is_large ? huge_pages() : std::pmr::new_delete_resource());
  }
  auto& known = constants_[digest_of(*source.contents) + form.key()];
  Shared packed = known.lock();
  if (!packed) {
    Weight& weight = new_constants_.emplace_back(Weight{source.contents->type(), source.contents});
    known = packed = add_form(weight, with_others(), std::pmr::new_delete_resource());
  }
  return packed;
}

formats::Source Weights::source_of(const Weight& weight, const Form& form) {
  formats::Source source{form.name, form.role, form.inner, {{weight.plain.value(), form.matrix}}};
  if (!form.quantized) return source;
  source.nbits = {form.quantized->bits, form.quantized->block};
  for (const Tensor& part : form.pending)
    source.parts.push_back({part, tiled::dense(part.shape())});
  return source;
}

std::shared_ptr<Packed> Weights::make_packed(const Weight& weight, const Form& form,
                                             std::pmr::memory_resource* memory) const {
  const formats::Source source = source_of(weight, form);
  const Shape shape{source.inputs, source.outputs()};
  const auto packed_as = [&](Packing packing) {
    return form.filters ? std::make_shared<Packed>(form.filters->shape, packing, memory)
                        : std::make_shared<Packed>(shape, packing, memory);
  };
  if (form.has_bytes()) return packed_as(Packing::kBytes);
  const std::optional<formats::WeightFormat> format = quantizer_.format_of(source);
  if (!format) return packed_as(packing_of_floats(source, form.filters, quantizer_));
  if (format->coding.has_row_scale)
    return packed_as(form.filters ? Packing::kFilterBytes : Packing::kMixedBytes);
  // An ONNX file says whether its products may be in integers, and a GGUF file is meant for them.
  const bool rounds_left = form.quantized
                               ? (form.quantized->may_round || quantizer_.makes_integers()) &&
                                     format->block_weights >= kernels::CodedMatrix::kUnitRows
                               : quantizer_.precision != DType::kF32;
  return std::make_shared<Packed>(shape, *format, rounds_left, memory);
}

Weights::Shared Weights::add_form(Weight& weight, Form form, std::pmr::memory_resource* memory) {
  restored(weight);  // While all its forms are filled.
  ++packings_;
  form.packed = make_packed(weight, form, memory);
  return weight.forms.emplace_back(std::move(form)).packed;
}

void Weights::fill_forms(Weight& weight) const {
  for (; weight.filled_forms < weight.forms.size(); ++weight.filled_forms) {
    Form& form = weight.forms[weight.filled_forms];
    const formats::Source source = source_of(weight, form);
    if (form.has_bytes()) {
      form.packed->fill_bytes(source.parts[0], form.pending[0]);
    } else if (quantizer_.format_of(source)) {
      form.packed->fill(quantizer_.coded(source));
    } else {
      form.packed->fill(source.parts[0]);
    }
    form.pending.clear();
  }
  const auto is_whole = [&](const Form& form) { return form.holds_all(weight.type); };
  const bool is_in_a_form = std::ranges::any_of(weight.forms, is_whole);
  std::optional<Tensor> in_file = is_in_a_form ? std::nullopt : weight.plain->unloaded();
  if (weight.read_plain || (!is_in_a_form && !in_file)) return;
  // The allocator might keep the memory, and the model would then be resident twice.
  if (!weight.plain->is_shared() && !weight.plain->is_in_file())
    discard_pages(weight.plain->mutable_span<std::byte>());
  weight.plain = std::move(in_file);
}

std::vector<Weights::Shared> Weights::all_packed() const {
  std::vector<Shared> all;
  for (const auto& [name, weight] : weights_) {
    for (const Form& form : weight.forms) all.push_back(form.packed);
  }
  return all;
}

void Weights::pack(Runtime& runtime) {
  std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<Weight*> unfilled;
  std::int64_t total = 1;  // Beyond the middle of every weight, even an empty one.
  const auto consider = [&](Weight& weight) {
    if (weight.filled_forms == weight.forms.size()) return;
    const auto filled = weight.forms.begin() + static_cast<std::ptrdiff_t>(weight.filled_forms);
    const auto unused = std::remove_if(weight.forms.begin(), filled, [&](const Form& form) {
      return form.packed.use_count() == 1 && form.role != formats::Role::kExpert &&
             element_count(form.matrix.shape) != weight.type.count();
    });
    weight.filled_forms = unused - weight.forms.begin();
    weight.forms.erase(unused, filled);
    unfilled.push_back(&weight);
    total += weight.type.count();
  };
  for (auto& [name, weight] : weights_) consider(weight);
  for (Weight& weight : new_constants_) consider(weight);
  if (unfilled.empty()) return;
  std::int64_t more_bytes = 0;  // One that is in memory makes room as it is packed.
  for (const Weight* weight : unfilled) {
    for (const Form& form : std::span(weight->forms).subspan(weight->filled_forms))
      more_bytes += weight->plain->is_in_file() ? form.packed->bytes() : 0;
  }
  require_memory(more_bytes, "the model's weights");

  // Each thread takes neighbours in memory, since two that touch a new page at once both clear one.
  std::ranges::sort(unfilled, {}, [](const Weight* weight) {
    return weight->forms.back().packed->start_of(0, 1).first;
  });
  const auto fill_share = [&](Block share) {
    const ThreadLimit alone(1);
    std::int64_t before = 0;
    for (Weight* weight : unfilled) {
      const std::int64_t middle = before + weight->type.count() / 2;
      if (middle * share.count / total == share.index) fill_forms(*weight);
      before += weight->type.count();
    }
  };
  runtime.submit("pack", fill_share, blocks(runtime.workers()));
  runtime.wait();
  new_constants_.clear();
}

}  // namespace tw::cpu
