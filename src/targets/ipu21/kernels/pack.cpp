#include "support/arithmetic.h"
#include "targets/ipu21/kernels/panels.h"

namespace tw::kernels {
namespace {

template <class T>
void pack(const Extent& extent, const Input& x, T* out) {
  constexpr std::int64_t kStrip = 32 / sizeof(T);
  for (std::int64_t row = 0; row < round_up(extent.rows, 16); ++row) {
    const T* from =
        row < extent.rows ? reinterpret_cast<const T*>(x.data + row * x.pitch) : nullptr;
    T* to = out + row / kStrip * extent.columns * kStrip + row % kStrip;
    for (std::int64_t column = 0; column < extent.columns; ++column)
      to[column * kStrip] = from ? from[column] : T{};
  }
}

}  // namespace

void pack_transposed(const Extent& extent, const Input& x, std::byte* out) {
  if (extent.dtype == DType::kF16) return pack(extent, x, reinterpret_cast<Half*>(out));
  pack(extent, x, reinterpret_cast<float*>(out));
}

}  // namespace tw::kernels
