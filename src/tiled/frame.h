#pragma once

#include <array>

#include "tiled/program.h"

namespace tw::tiled {

/// Where each buffer is in one run on the host.
class Frame {
 public:
  explicit Frame(std::size_t buffers = 0) : starts_(buffers) {}

  void set(BufferId buffer, std::byte* start) { starts_[buffer] = start; }
  template <class T = float>
  T* start_of(BufferId buffer) const {
    return reinterpret_cast<T*>(starts_[buffer]);
  }
  template <class T = float>
  T* first_of(const View& view) const {
    return start_of<T>(view.buffer) + view.layout.offset;
  }

  /// A copy of a view whose buffer holds `dtype`.
  Tensor read(const View& view, DType dtype) const;
  /// Converts as Cast does. The tensor has as many elements as the view.
  void write(const View& view, DType dtype, const Tensor& values) const;
  /// Copies between two views of one shape and at least two axes, and converts as Cast does.
  void convert(const std::array<View, 2>& from_and_to, DType from, DType to) const;

 private:
  IdVector<BufferId, std::byte*> starts_;
};

/// The same between runs of elements.
void convert_run(std::int64_t count, const std::byte* source, DType from, std::byte* target,
                 DType to);

}  // namespace tw::tiled
