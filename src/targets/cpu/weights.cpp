#include "targets/cpu/weights.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

#include "support/arithmetic.h"
#include "tiled/tiling.h"

namespace tw::cpu {
namespace {

/// Whether the weight can be had back from this packed form of it.
bool holds_all(const Strided& matrix, const TensorType& type) {
  const Shape& shape = matrix.shape;
  return type.dtype != DType::kF64 && element_count(shape) == type.count() &&
         (matrix.strides == Shape{shape[1], 1} || matrix.strides == Shape{1, shape[0]});
}

/// In slabs along the source, so that little is in memory at once of one that has to be converted,
/// or read from its file.
void fill(kernels::PackedMatrix& packed, const Tensor& source, const Strided& matrix) {
  constexpr std::int64_t kSlabValues = 1 << 18;
  const kernels::PanelShape panel = kernels::panel_shape();
  const std::int64_t slabs = ceil_div(element_count(matrix.shape), kSlabValues);
  const bool by_rows = std::abs(matrix.strides[0]) >= std::abs(matrix.strides[1]);
  for (const tiled::Range& rows : tiled::cut(matrix.shape[0], by_rows ? slabs : 1, panel.depth)) {
    for (const tiled::Range& columns :
         tiled::cut(matrix.shape[1], by_rows ? 1 : slabs, panel.width())) {
      Strided slab{
          {rows.count, columns.count},
          matrix.strides,
          matrix.offset + rows.first * matrix.strides[0] + columns.first * matrix.strides[1]};
      Tensor floats = source;
      if (source.is_in_file()) {
        const auto [first, last] = reach_of(slab);
        floats = source.part(first, last - first + 1);
        slab.offset -= first;
      }
      if (source.dtype() != DType::kF32) {
        floats = read_strided(floats, slab).cast(DType::kF32);
        slab = tiled::dense(slab.shape);
      }
      packed.fill({rows.first, rows.count, columns.first, columns.count},
                  {floats.span<float>().data() + slab.offset, slab.strides[0], slab.strides[1]});
    }
  }
}

/// Enough for every weight with its padding, as a rule. Only what is used becomes resident, whereas
/// each further block would end in a huge page that is partly empty.
std::size_t first_block_for(const NamedTensors& weights) {
  std::size_t bytes = kHugePage;
  for (const auto& [name, tensor] : weights) bytes += tensor.count() * sizeof(float);
  return bytes + bytes / 16;
}

}  // namespace

Weights::Weights(NamedTensors weights) : pool_(first_block_for(weights), huge_pages()) {
  for (auto& entry : weights)
    weights_[entry.first] = {entry.second.type(), std::move(entry.second)};
}

tiled::WeightSource Weights::source() {
  return {[this](const std::string& name) { return weights_.at(name).type; },
          [this](const std::string& name) { return plain(name); }};
}

void Weights::adopt_matrices(graph::Graph& graph, bool may_add) {
  constexpr std::int64_t kFewestValues = 1 << 12;
  for (const graph::ValueId id : graph.values.ids()) {
    graph::Value& value = graph.values[id];
    if (!value.constant || !is_float(value.type.dtype) || value.type.rank() < 2 ||
        value.type.count() < kFewestValues)
      continue;
    const Tensor& tensor = *value.constant;
    const XXH128_hash_t hash = XXH3_128bits(tensor.bytes().data(), tensor.bytes().size());
    std::string name =
        fmt::format("{} {:016x}{:016x}", to_string(tensor.type()), hash.high64, hash.low64);
    if (!may_add && !weights_.contains(name)) continue;
    weights_.try_emplace(name, Weight{tensor.type(), tensor});
    value.name = std::move(name);
    value.constant.reset();
    graph.inputs.push_back(id);
  }
}

const Tensor& Weights::restored(Weight& weight) {
  if (weight.plain) return *weight.plain;
  const auto& [matrix, packed] = *std::ranges::find_if(
      weight.forms, [&](const Form& form) { return holds_all(form.matrix, weight.type); });
  Tensor values({DType::kF32, weight.type.shape});
  packed->unpack({values.mutable_span<float>().data(), matrix.strides[0], matrix.strides[1]});
  return weight.plain.emplace(values.cast(weight.type.dtype));
}

Tensor Weights::plain(const std::string& name) {
  Weight& weight = weights_.at(name);
  weight.read_plain = true;
  return restored(weight);
}

Weights::Packed Weights::packed(const std::string& name, const Strided& matrix) {
  Weight& weight = weights_.at(name);
  for (const auto& [form, packed] : weight.forms) {
    if (form == matrix) return packed;
  }
  return add_form(weight, matrix, &pool_);
}

Weights::Packed Weights::packed(const Tensor& constant, const Strided& matrix) {
  std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
  const XXH128_hash_t hash = XXH3_128bits(constant.bytes().data(), constant.bytes().size());
  auto& known = constants_[{
      {hash.high64, hash.low64}, constant.dtype(), matrix.shape, matrix.strides, matrix.offset}];
  Packed packed = known.lock();
  if (!packed) {
    Weight& weight = new_constants_.emplace_back(Weight{constant.type(), constant});
    known = packed = add_form(weight, matrix, std::pmr::new_delete_resource());
  }
  return packed;
}

Weights::Packed Weights::add_form(Weight& weight, const Strided& matrix,
                                  std::pmr::memory_resource* memory) {
  ++packings_;
  auto packed = std::make_shared<kernels::PackedMatrix>(matrix.shape[0], matrix.shape[1], memory);
  weight.forms.push_back({matrix, packed});
  return packed;
}

void Weights::fill_forms(Weight& weight) {
  for (; weight.filled_forms < weight.forms.size(); ++weight.filled_forms) {
    const Form& form = weight.forms[weight.filled_forms];
    fill(*form.packed, restored(weight), form.matrix);
  }
  const auto is_whole = [&](const Form& form) { return holds_all(form.matrix, weight.type); };
  if (weight.read_plain || std::ranges::none_of(weight.forms, is_whole)) return;
  // The allocator might keep the memory, and the model would then be resident twice.
  if (!weight.plain->is_shared() && !weight.plain->is_in_file())
    discard_pages(weight.plain->mutable_span<std::byte>());
  weight.plain.reset();
}

void Weights::pack(Runtime& runtime) {
  std::vector<Weight*> unfilled;
  std::int64_t total = 1;  // Beyond the middle of every weight, even an empty one.
  const auto consider = [&](Weight& weight) {
    if (weight.filled_forms == weight.forms.size()) return;
    unfilled.push_back(&weight);
    total += weight.type.count();
  };
  for (auto& [name, weight] : weights_) consider(weight);
  for (Weight& weight : new_constants_) consider(weight);
  if (unfilled.empty()) return;

  // Each thread takes neighbours in memory, since two that touch a new page at once both clear one.
  std::ranges::sort(unfilled, {}, [](const Weight* weight) {
    return weight->forms.back().packed->panel(0, 0).data;
  });
  const auto fill_share = [&](Block share) {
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
