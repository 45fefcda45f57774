#include "targets/cpu/packing.h"

#include <algorithm>

#include "formats/onnx_codes.h"
#include "support/arithmetic.h"
#include "tiled/frame.h"
#include "tiled/tiling.h"

namespace tw::cpu {
namespace {

using kernels::NarrowMatrix;
using kernels::Packing;

constexpr std::int64_t kSlabValues = 1 << 16;

Shape padded_matrix(const kernels::FilterShape& shape, Packing packing) {
  return {shape.taps * shape.padded_channels(packing), shape.groups * shape.padded_group()};
}

/// From whole groups of filters, each of `length` values, to the order for groups in lanes.
std::vector<float> by_lane(const std::vector<float>& filters, std::int64_t length,
                           std::int64_t channels) {
  std::vector<float> result(filters.size());
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    const auto [column, row] = std::div(i, length);
    const std::int64_t turn = row % channels;
    result[i] = filters[(column ^ turn) * length + row - turn + column % channels];
  }
  return result;
}

}  // namespace

Packed::Packed(const kernels::FilterShape& filters, Packing packing,
               std::pmr::memory_resource* memory)
    : filters_(filters) {
  const Shape shape = padded_matrix(filters, packing);
  if (packing == Packing::kF32) {
    wide_ = std::make_unique<kernels::PackedMatrix>(shape[0], shape[1], memory, true);
  } else {
    narrow_ =
        std::make_unique<NarrowMatrix>(NarrowMatrix::Layout{packing, shape[0], shape[1]}, memory);
  }
}

bool Packed::is_rearranged() const {
  return filters_ && (filters_->has_groups_in_lanes() ||
                      padded_matrix(*filters_, packing()) !=
                          Shape{filters_->taps * filters_->channels, filters_->filters});
}

void Packed::fill(const formats::Part& floats) {
  floats.layout.shape.size() == 2 && !is_rearranged() ? fill_matrix(floats) : fill_filters(floats);
}

void Packed::fill(const formats::Coded& integers) {
  coded_ ? coded_->fill(integers) : narrow_->fill(integers, filters_ ? filters_->taps : 1);
}

void Packed::fill_filters(const formats::Part& floats) {
  const auto& [source, filters] = floats;
  const kernels::FilterShape& shape = filters_.value();
  const tiled::View by_tap =
      tiled::View{{}, filters}.reshaped({shape.taps, shape.channels, shape.filters}).value();
  const Tensor wide = source.cast(DType::kF32);
  const float* const first = wide.span<float>().data() + by_tap.layout.offset;
  const Shape matrix = padded_matrix(shape, packing());
  const std::int64_t channels = shape.padded_channels(packing());
  const std::int64_t each = shape.filters / shape.groups;
  const std::int64_t padded_group = shape.padded_group();
  // A panel at a time, with each filter's values together as in the source.
  for (const tiled::Range& panel :
       tiled::cut(matrix[1], matrix[1], kernels::panel_shape().width())) {
    std::vector<float> values(matrix[0] * panel.count);
    for (std::int64_t i = 0; i < panel.count; ++i) {
      const auto [group, own] = std::div(panel.first + i, padded_group);
      if (own >= each) continue;
      kernels::copy(
          shape.taps, shape.channels,
          {first + (group * each + own) * by_tap.stride(2), by_tap.stride(0), by_tap.stride(1)},
          {&values[i * matrix[0]], channels});
    }
    if (shape.has_groups_in_lanes()) values = by_lane(values, matrix[0], shape.channels);
    const kernels::PackedMatrix::Part part{0, matrix[0], panel.first, panel.count};
    const kernels::Matrix from{values.data(), 1, matrix[0]};
    wide_ ? wide_->fill(part, from) : narrow_->fill(part, from);
  }
}

Packed::Packed(const Shape& shape, Packing packing, std::pmr::memory_resource* memory) {
  if (packing == Packing::kF32) {
    wide_ = std::make_unique<kernels::PackedMatrix>(shape[0], shape[1], memory);
  } else {
    narrow_ =
        std::make_unique<NarrowMatrix>(NarrowMatrix::Layout{packing, shape[0], shape[1]}, memory);
  }
}

Packed::Packed(const Shape& shape, const formats::WeightFormat& format, bool rounds_left,
               std::pmr::memory_resource* memory)
    : coded_(std::make_unique<kernels::CodedMatrix>(format, shape[0], shape[1], rounds_left,
                                                    memory)) {}

/// In slabs along the source, so that little is in memory at once of one that has to be converted,
/// or read from its file.
void Packed::fill_matrix(const formats::Part& floats) {
  const auto& [source, matrix] = floats;
  const kernels::PanelShape panel = kernels::panel_shape();
  const bool by_rows = std::abs(matrix.strides[0]) >= std::abs(matrix.strides[1]);
  const std::int64_t slabs = ceil_div(element_count(matrix.shape), kSlabValues);
  AlignedFloats widened;
  for (const tiled::Range& rows : tiled::cut(matrix.shape[0], by_rows ? slabs : 1, panel.depth)) {
    for (const tiled::Range& columns :
         tiled::cut(matrix.shape[1], by_rows ? 1 : slabs, panel.width())) {
      const Strided slab{
          {rows.count, columns.count},
          matrix.strides,
          matrix.offset + rows.first * matrix.strides[0] + columns.first * matrix.strides[1]};
      const auto [first, last] = reach_of(slab);
      const std::int64_t count = last - first + 1;
      const Tensor held = source.is_in_file() ? source.part(first, count) : source;
      const std::byte* bytes = held.span<std::byte>().data() +
                               (source.is_in_file() ? 0 : first) * size_of(source.dtype());
      if (source.dtype() != DType::kF32) {
        auto* wide = reinterpret_cast<std::byte*>(widened.at_least(count));
        tiled::convert_run(count, std::exchange(bytes, wide), source.dtype(), wide, DType::kF32);
      }
      const kernels::PackedMatrix::Part part{rows.first, rows.count, columns.first, columns.count};
      const kernels::Matrix from{reinterpret_cast<const float*>(bytes) + (slab.offset - first),
                                 slab.strides[0], slab.strides[1]};
      wide_ ? wide_->fill(part, from) : narrow_->fill(part, from);
    }
  }
}

void Packed::fill_bytes(const formats::Part& bytes, const Tensor& zeros) {
  fill(formats::byte_matrix(bytes));
  std::vector<float> offsets = zeros.to<float>();
  for (float& offset : offsets) offset -= bytes.tensor.dtype() == DType::kU8 ? 128 : 0;
  narrow_->set_zeros(std::move(offsets));
}

void Packed::unpack(kernels::MutableMatrix to) const {
  wide_ ? wide_->unpack(to) : narrow_->unpack(to);
}

void Packed::unpack_codes(Tensor& to) const {
  const int bits = coded_->format().coding.bits;
  const std::int64_t size = to.count() / coded_->columns();
  for (std::int64_t column = 0; column < coded_->columns(); ++column) {
    std::uint8_t* bytes = &to.mutable_span<std::uint8_t>()[column * size];
    const std::vector<std::uint8_t> codes = coded_->codes_of(column);
    for (std::int64_t k = 0; k < size * 8 / bits; ++k)
      bytes[k * bits / 8] |= codes[k] << (k * bits % 8);
  }
}

DType Packed::arithmetic() const {
  if (coded_ ? coded_->rounds_left() : is_of_bytes(packing())) return DType::kI8;
  return packing() == Packing::kBF16Pairs ? DType::kBF16 : DType::kF32;
}

Packed::Streams Packed::whole() const {
  Streams streams = start_of(0, 1);
  streams.length = streams.pitch;
  return streams;
}

Packed::Streams Packed::start_of(std::int64_t column, std::int64_t columns) const {
  const kernels::PanelShape shape = kernels::panel_shape();
  const std::int64_t panels = ceil_div(columns, shape.width());
  if (coded_) {
    return {coded_->slice(0, column).fields, shape.strips, panels * coded_->panel_bytes(),
            coded_->pitch()};
  }
  if (narrow_) {
    return {narrow_->block_at(0, column), shape.strips,
            panels * narrow_->blocks() * narrow_->block_bytes(), narrow_->pitch()};
  }
  constexpr std::int64_t kBytes = sizeof(float);
  const kernels::PackedMatrix::Panel panel = wide_->panel(0, column);
  return {reinterpret_cast<const std::byte*>(panel.data), panel.strips,
          panels * panel.length * kBytes, panel.pitch * kBytes};
}

}  // namespace tw::cpu
