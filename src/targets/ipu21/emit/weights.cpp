#include "targets/ipu21/emit/weights.h"

#include <algorithm>

#include "support/pages.h"
#include "support/parallel.h"
#include "targets/ipu21/kernels/panels.h"
#include "targets/ipu21/target/underflow.h"

namespace tw::ipu::emit {
namespace {

using low::BufferId;

/// Trained weights gather around zero, so up to one in a few hundred underflows by chance.
constexpr double kUsualUnderflowInWeight = 1.0 / 128;

Tensor with_merged_groups(const Tensor& weights, const mid::MergedGroups& groups) {
  Tensor dense = read_strided(weights, transposed(weights.shape(), {2, 0, 1}));
  if (groups.merged == 1) return dense;
  const auto& shape = dense.shape();
  const Shape merged{shape[0], shape[1], shape[2] * groups.merged};
  // Minus zero marks a filler; see kernels::gemm.
  Tensor result = Tensor::from({dense.dtype(), merged}, std::vector(element_count(merged), -0.0));
  const std::int64_t bytes = shape[2] * size_of(dense.dtype());
  for (std::int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    const std::int64_t group = row % shape[1] / groups.filters % groups.merged;
    std::memcpy(&result.mutable_span<char>()[(row * groups.merged + group) * bytes],
                &dense.bytes()[row * bytes], bytes);
  }
  return result;
}

Tensor arranged(const mid::Value& value, std::int64_t layer) {
  const mid::Constant& constant = value.weight.value().data;
  Tensor data = constant.layers[layer];
  for (const Strided& map : constant.maps) data = read_strided(data, map);
  if (constant.groups) data = with_merged_groups(data, *constant.groups);
  const Index3 shape = value.layout.shape();
  return data.reshaped({shape.begin(), shape.end()});
}

Tensor stored_form(const mid::Value& value, std::int64_t layer, const Tensor& data) {
  if (value.dtype != DType::kF8) return to_device_type(data, value.dtype);
  Tensor codes({DType::kF8, data.shape()});
  kernels::encode_f143(data.cast(DType::kF32).span<float>(),
                       value.weight.value().data.scales[layer],
                       codes.mutable_span<std::uint8_t>().data());
  return codes;
}

/// The first operator whose kernel reads the value or a copy of it, or else the last of all.
std::size_t first_to_compute_with(const mid::Program& plan, mid::ValueId value) {
  IdVector<mid::ValueId, bool> has_it(plan.values.size());
  has_it[value] = true;
  const auto any_has_it = [&](const std::vector<mid::ValueId>& values) {
    return std::ranges::any_of(values, [&](mid::ValueId id) -> bool { return has_it[id]; });
  };
  for (std::size_t i = 0; i < plan.ops.size(); ++i) {
    const auto* move = std::get_if<mid::Move>(&plan.ops[i].work);
    if (move == nullptr) {
      if (any_has_it(mid::values_read(plan.ops[i]))) return i;
      continue;
    }
    for (const mid::Fetch& fetch : move->fetches) has_it[fetch.to] = has_it[fetch.from];
    for (const auto& [to, from] : move->conversions) has_it[to] = any_has_it(values_read(*from));
  }
  return plan.ops.size() - 1;
}

class WeightWriter {
 public:
  WeightWriter(const mid::Program& plan, const low::Program& program,
               const place::Placement& placement, std::span<const std::uint32_t> op_ends,
               Chip& chip)
      : plan_(plan),
        program_(program),
        placement_(placement),
        op_ends_(op_ends),
        chip_(chip),
        offsets_(program.buffers.size()) {}

  void add_segments() {
    std::uint64_t image_bytes = chip_.image.size();
    for (const BufferId id : program_.buffers.ids()) {
      const low::Buffer& buffer = program_.buffers[id];
      if (buffer.kind != low::Buffer::Kind::kWeight) continue;
      if (id == program_.shards[buffer.value][0])
        chip_.weight_names.push_back(plan_.values[buffer.value].name);
      const auto bytes = static_cast<std::uint32_t>(buffer.total_bytes());
      const auto weight = static_cast<std::int32_t>(chip_.weight_names.size() - 1);
      if (bytes > 0)
        chip_.segments.push_back(
            {buffer.tile, placement_.addresses[id], bytes, image_bytes, weight, buffer.layers});
      offsets_[id] = image_bytes;
      image_bytes += bytes;
    }
    reserve_pages(chip_.image, image_bytes);
    chip_.image.resize(image_bytes);
  }

  void fill_segments() {
    const Underflow least = is_small_inference(chip_) ? Underflow::kFew : Underflow::kMany;
    for (const mid::ValueId id : plan_.values.ids()) {
      const auto& weight = plan_.values[id].weight;
      if (!weight || weight->is_state) continue;  // The image starts as zeros.
      std::vector<Underflow> underflows(weight->data.layers.size());
      parallel_for(std::ssize(underflows),
                   [&](std::int64_t layer) { underflows[layer] = write_layer(id, layer); });
      for (int layer = 0; layer < std::ssize(underflows); ++layer) {
        if (underflows[layer] >= least) add_tiny_weight(id, layer, underflows[layer]);
      }
    }
  }

 private:
  /// Calls `visit(buffer, offset in that, bytes)` for each piece of a weight's layer in SRAM.
  template <class Visit>
  void for_each_piece(mid::ValueId id, std::int64_t layer, const Tensor& unconverted,
                      Visit visit) const {
    const mid::Value& value = plan_.values[id];
    const std::vector<BufferId>& shards = program_.shards[id];
    const Tensor data = stored_form(value, layer, unconverted);
    std::vector<std::byte> cell;
    for (std::size_t i = 0; i < shards.size(); ++i) {  // In order of cell, then of offset.
      const low::Buffer& buffer = program_.buffers[shards[i]];
      const mid::Weight::Home home =
          value.weight->homes.empty()
              ? mid::Weight::Home{buffer.cell, 0, buffer.bytes, buffer.tile, 0}
              : value.weight->homes[i];
      if (home.offset == 0) {
        const ShardFormat format = value.layout.format(home.cell, value.dtype);
        cell.resize(format.bytes());
        write_shard(data, value.layout.shape(), value.layout.origin(home.cell), format, cell);
      }
      visit(shards[i], layer * buffer.layer_stride() + home.share_offset,
            std::string_view(reinterpret_cast<const char*>(&cell[home.offset]), home.bytes));
    }
  }

  /// Returns how much of the layer underflows as it is stored.
  Underflow write_layer(mid::ValueId id, std::int64_t layer) {
    Tensor data = arranged(plan_.values[id], layer);
    const bool is_rounded = plan_.values[id].dtype == DType::kF16 && data.dtype() != DType::kF16;
    if (is_rounded) data = data.cast(DType::kF32);
    for_each_piece(id, layer, data, [&](BufferId buffer, std::int64_t at, std::string_view bytes) {
      std::ranges::copy(bytes, &chip_.image[offsets_[buffer] + at]);
    });
    return is_rounded ? underflow_in(data, kUsualUnderflowInWeight) : Underflow::kNone;
  }

  void add_tiny_weight(mid::ValueId id, int layer, Underflow underflow) {
    if (chip_.steps.empty()) return;
    const std::uint32_t step = op_ends_[first_to_compute_with(plan_, id)] - 1;
    const int iteration = layer % loop_around(chip_.loops, step).count;
    Chip::TinyWeight weight{step, iteration, underflow == Underflow::kMany, {}};
    const Tensor data = misrounded(arranged(plan_.values[id], layer).cast(DType::kF32));
    std::string& image = chip_.image;
    for_each_piece(id, layer, data, [&](BufferId buffer, std::int64_t at, std::string_view bytes) {
      if (image.compare(offsets_[buffer] + at, bytes.size(), bytes) == 0) return;
      weight.misrounded.push_back({program_.buffers[buffer].tile,
                                   static_cast<Address>(placement_.addresses[buffer] + at),
                                   static_cast<std::uint32_t>(bytes.size()), image.size()});
      image += bytes;
    });
    chip_.tiny_weights.push_back(std::move(weight));
  }

  const mid::Program& plan_;
  const low::Program& program_;
  const place::Placement& placement_;
  std::span<const std::uint32_t> op_ends_;
  Chip& chip_;
  IdVector<BufferId, std::uint64_t> offsets_;  // In the image.
};

}  // namespace

void write_weights(const mid::Program& plan, const low::Program& program,
                   const place::Placement& placement, std::span<const std::uint32_t> op_ends,
                   Chip& chip) {
  WeightWriter writer(plan, program, placement, op_ends, chip);
  writer.add_segments();
  writer.fill_segments();
}

}  // namespace tw::ipu::emit
