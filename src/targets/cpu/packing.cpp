#include "targets/cpu/packing.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "tiled/frame.h"
#include "tiled/tiling.h"

namespace tw::cpu {
namespace {

using kernels::Format;
using kernels::NarrowMatrix;

constexpr std::int64_t kSlabValues = 1 << 16;

std::uint8_t code_at(const std::uint8_t* bytes, std::int64_t index, int bits) {
  return bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

Shape padded_matrix(const kernels::FilterShape& shape, Format format) {
  return {shape.taps * shape.padded_channels(format), shape.groups * shape.padded_group()};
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

Packed::Packed(const kernels::FilterShape& filters, Format format,
               std::pmr::memory_resource* memory)
    : filters_(filters) {
  const Shape shape = padded_matrix(filters, format);
  if (format == Format::kF32) {
    wide_ = std::make_unique<kernels::PackedMatrix>(shape[0], shape[1], memory, true);
  } else {
    narrow_ =
        std::make_unique<NarrowMatrix>(NarrowMatrix::Layout{format, shape[0], shape[1]}, memory);
  }
}

bool Packed::is_rearranged() const {
  return filters_ && (filters_->has_groups_in_lanes() ||
                      padded_matrix(*filters_, format()) !=
                          Shape{filters_->taps * filters_->channels, filters_->filters});
}

void Packed::fill_filters(const Tensor& source, const Strided& filters, const Tensor* zeros) {
  const kernels::FilterShape& shape = filters_.value();
  if (filters.shape.size() == 2 && zeros == nullptr && !is_rearranged())
    return fill(source, filters);
  const tiled::View by_tap =
      tiled::View{{}, filters}.reshaped({shape.taps, shape.channels, shape.filters}).value();
  const Tensor floats = source.cast(DType::kF32);
  const float* const first = floats.span<float>().data() + by_tap.layout.offset;
  const float shift = source.dtype() == DType::kU8 ? 128 : 0;  // The kernel takes signed bytes.
  const Shape matrix = padded_matrix(shape, format());
  const std::int64_t channels = shape.padded_channels(format());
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
      for (std::int64_t k = 0; shift != 0 && k < matrix[0]; ++k)
        values[i * matrix[0] + k] -= k % channels < shape.channels ? shift : 0;
    }
    if (shape.has_groups_in_lanes()) values = by_lane(values, matrix[0], shape.channels);
    const kernels::PackedMatrix::Part part{0, matrix[0], panel.first, panel.count};
    const kernels::Matrix from{values.data(), 1, matrix[0]};
    wide_ ? wide_->fill(part, from) : narrow_->fill(part, from);
  }
  if (zeros == nullptr) return;
  std::vector<float> offsets = zeros->to<float>();
  for (float& offset : offsets) offset -= shift;
  narrow_->set_zeros(std::move(offsets));
}

Packed::Packed(const Shape& shape, Format format, std::pmr::memory_resource* memory) {
  if (format == Format::kF32) {
    wide_ = std::make_unique<kernels::PackedMatrix>(shape[0], shape[1], memory);
  } else {
    narrow_ =
        std::make_unique<NarrowMatrix>(NarrowMatrix::Layout{format, shape[0], shape[1]}, memory);
  }
}

Packed::Packed(const graph::QuantizedMatMul& form, const Shape& shape, bool has_zeros,
               std::pmr::memory_resource* memory)
    : narrow_(std::make_unique<NarrowMatrix>(
          NarrowMatrix::Layout{.format = form.bits == 8 ? Format::kCodes8 : Format::kCodes4,
                               .rows = shape[0],
                               .columns = shape[1],
                               .depth = form.block,
                               .has_zeros = has_zeros,
                               .middle = static_cast<float>(1 << (form.bits - 1)),
                               .may_round = form.may_round && form.block >= kernels::kScaleRun},
          memory)) {}

/// In slabs along the source, so that little is in memory at once of one that has to be converted,
/// or read from its file.
void Packed::fill(const Tensor& source, const Strided& matrix) {
  const kernels::PanelShape panel = kernels::panel_shape();
  const bool by_rows = std::abs(matrix.strides[0]) >= std::abs(matrix.strides[1]);
  const bool needs_whole_columns = narrow_ && narrow_->has_bytes();
  const std::int64_t slabs =
      by_rows && needs_whole_columns ? 1 : ceil_div(element_count(matrix.shape), kSlabValues);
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
        auto* floats = reinterpret_cast<std::byte*>(widened.at_least(count));
        tiled::convert_run(count, std::exchange(bytes, floats), source.dtype(), floats,
                           DType::kF32);
      }
      const kernels::PackedMatrix::Part part{rows.first, rows.count, columns.first, columns.count};
      const kernels::Matrix from{reinterpret_cast<const float*>(bytes) + (slab.offset - first),
                                 slab.strides[0], slab.strides[1]};
      wide_ ? wide_->fill(part, from) : narrow_->fill(part, from);
    }
  }
}

void Packed::fill_bytes(const Tensor& source, const Strided& matrix, const Tensor& zeros) {
  std::vector<float> offsets = zeros.to<float>();
  if (source.dtype() == DType::kU8) {  // The kernel takes signed ones.
    std::string bytes(source.bytes());
    for (char& byte : bytes) byte = static_cast<char>(byte ^ 0x80);
    for (float& offset : offsets) offset -= 128;
    fill({{DType::kI8, source.shape()}, std::move(bytes)}, matrix);
  } else {
    fill(source, matrix);
  }
  narrow_->set_zeros(std::move(offsets));
}

void Packed::fill(const graph::QuantizedMatMul& form, std::span<const Tensor> parts) {
  const NarrowMatrix::Layout& layout = narrow_->layout();
  const std::int64_t blocks = narrow_->blocks();
  const std::int64_t width = kernels::panel_shape().width();
  NarrowMatrix::Column to{std::vector<std::uint8_t>(blocks * layout.depth),
                          std::vector<float>(blocks), std::vector<float>(blocks)};
  for (std::int64_t column = layout.columns; column % width != 0; ++column)
    narrow_->set_column(column, to);
  for (std::int64_t column = 0; column < layout.columns; ++column) {
    const auto row_of = [&](const Tensor& x) {
      return x.part(column * x.shape()[1], x.shape()[1]);
    };
    const Tensor codes = row_of(parts[0]);
    const std::uint8_t* bytes = codes.span<std::uint8_t>().data();
    for (std::int64_t k = 0; k < std::ssize(to.codes); ++k)
      to.codes[k] = code_at(bytes, k, form.bits);
    const auto scales = row_of(parts[1]).to<float>();
    const Tensor zeros = row_of(parts.back());
    const auto float_zeros = zeros.to<float>();
    for (std::int64_t block = 0; block < blocks; ++block) {
      const std::int64_t given = block * layout.depth / form.block;
      to.scales[block] = scales[given];
      to.zeros[block] =
          is_float(zeros.dtype())
              ? float_zeros[given]
              : static_cast<float>(code_at(zeros.span<std::uint8_t>().data(), given, form.bits));
    }
    narrow_->set_column(column, to);
  }
}

void Packed::unpack(kernels::MutableMatrix to) const {
  wide_ ? wide_->unpack(to) : narrow_->unpack(to);
}

void Packed::unpack_codes(const graph::QuantizedMatMul& form, Tensor& to) const {
  const std::int64_t columns = narrow_->layout().columns;
  for (std::int64_t column = 0; column < columns; ++column) {
    std::uint8_t* bytes = &to.mutable_span<std::uint8_t>()[column * (to.count() / columns)];
    const std::vector<std::uint8_t> codes = narrow_->column(column).codes;
    for (std::int64_t k = 0; k < std::ssize(codes); ++k)
      bytes[k * form.bits / 8] |= codes[k] << (k * form.bits % 8);
  }
}

DType Packed::arithmetic() const {
  if (wide_) return DType::kF32;
  if (narrow_->has_bytes() || narrow_->layout().may_round || format() == Format::kInt8 ||
      format() == Format::kInt4)
    return DType::kI8;
  return format() == Format::kBF16Pairs ? DType::kBF16 : DType::kF32;
}

Packed::Streams Packed::whole() const {
  Streams streams = start_of(0, 1);
  streams.length = streams.pitch;
  return streams;
}

Packed::Streams Packed::start_of(std::int64_t column, std::int64_t columns) const {
  const kernels::PanelShape shape = kernels::panel_shape();
  const std::int64_t panels = ceil_div(columns, shape.width());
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
