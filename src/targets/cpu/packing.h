#pragma once

#include <memory>

#include "formats/quantizer.h"
#include "targets/cpu/kernels/images.h"

namespace tw::cpu {

/// A right operand as a product's kernel reads it.
class Packed {
 public:
  /// Runs of bytes, `pitch` apart, that a kernel reads side by side.
  struct Streams {
    const std::byte* first = nullptr;
    std::int64_t count = 0;
    std::int64_t length = 0;
    std::int64_t pitch = 0;
  };

  /// Each holds nothing until it is filled.
  Packed(const Shape& shape, kernels::Packing packing, std::pmr::memory_resource* memory);
  Packed(const kernels::FilterShape& filters, kernels::Packing packing,
         std::pmr::memory_resource* memory);
  Packed(const Shape& shape, const formats::WeightFormat& format, bool rounds_left,
         std::pmr::memory_resource* memory);

  /// Filters may be [taps, channels, filters].
  void fill(const formats::Part& floats);
  void fill(const formats::Coded& integers);
  /// For an IntegerMatMul or an IntegerConv, with a zero point for each column.
  void fill_bytes(const formats::Part& bytes, const Tensor& zeros);

  /// For floats. `to` has the matrix's shape.
  void unpack(kernels::MutableMatrix to) const;
  /// For a QuantizedMatMul, into zeros of the type that its codes had.
  void unpack_codes(Tensor& to) const;

  // One of these is not null.
  const kernels::PackedMatrix* wide() const { return wide_.get(); }
  const kernels::NarrowMatrix* narrow() const { return narrow_.get(); }
  const kernels::CodedMatrix* coded() const { return coded_.get(); }
  /// Makes its columns from this one on a product's right operand.
  void supply(kernels::Linear& product, std::int64_t column) const {
    product.packed = wide();
    product.narrow = narrow();
    product.coded = coded();
    product.first_packed_column = column;
  }

  kernels::Packing packing() const {
    return wide_    ? kernels::Packing::kF32
           : coded_ ? kernels::Packing::kCoded
                    : narrow_->layout().packing;
  }
  /// Whether it has more rows or columns than its source, or has them in another order.
  bool is_rearranged() const;
  /// For a convolution's filters.
  bool suits_winograd(const Windows& windows) const {
    return wide_ && kernels::suits_winograd(windows, filters_.value());
  }
  /// What its products compute in: kF32, kBF16 or kI8.
  DType arithmetic() const;
  Streams whole() const;
  std::int64_t bytes() const { return whole().count * whole().length; }
  /// What a product with these columns reads first.
  Streams start_of(std::int64_t column, std::int64_t columns) const;

 private:
  void fill_matrix(const formats::Part& floats);
  void fill_filters(const formats::Part& floats);

  std::optional<kernels::FilterShape> filters_;
  std::unique_ptr<kernels::PackedMatrix> wide_;
  std::unique_ptr<kernels::NarrowMatrix> narrow_;
  std::unique_ptr<kernels::CodedMatrix> coded_;
};

/// Asks for bytes `first` to `end` of each stream, as far as it goes.
inline void fetch(const Packed::Streams& streams, std::int64_t first, std::int64_t end) {
  for (std::int64_t byte = first; byte < end && byte < streams.length; byte += 64) {
    for (std::int64_t stream = 0; stream < streams.count; ++stream)
      __builtin_prefetch(streams.first + stream * streams.pitch + byte);
  }
}

}  // namespace tw::cpu
