#include "targets/ipu21/calibrate/rounding.h"

#include <algorithm>
#include <cmath>

#include "support/arithmetic.h"
#include "support/parallel.h"
#include "targets/ipu21/kernels/panels.h"

namespace tw::ipu::calibrate {
namespace {

/// Values for one thread at a time.
constexpr std::int64_t kChunk = 1 << 15;

std::span<const float> chunk_of(const Tensor& x, std::int64_t i) {
  return x.span<float>().subspan(i * kChunk, std::min(kChunk, x.count() - i * kChunk));
}

}  // namespace

Range range_of(const Tensor& x) {
  std::vector<Range> ranges(ceil_div(x.count(), kChunk));
  parallel_for(std::ssize(ranges), [&](std::int64_t i) {
    int infinite = 0;
    for (const float value : chunk_of(x, i)) infinite |= std::fabs(value) == HUGE_VALF ? 1 : 0;
    ranges[i] = {kernels::largest_magnitude(chunk_of(x, i)), infinite != 0};
  });
  return {std::ranges::max(ranges, {}, &Range::largest).largest,
          std::ranges::any_of(ranges, &Range::has_infinity)};
}

Tensor rounded_to_fp8(const Tensor& x, int scale) {
  const auto values = kernels::f143_values(scale);
  Tensor result(x.type());
  parallel_for(ceil_div(x.count(), kChunk), [&](std::int64_t i) {
    std::vector<std::uint8_t> codes(chunk_of(x, i).size());
    kernels::encode_f143(chunk_of(x, i), scale, codes.data());
    std::ranges::transform(codes, &result.mutable_span<float>()[i * kChunk],
                           [&](std::uint8_t code) { return values[code]; });
  });
  return result;
}

}  // namespace tw::ipu::calibrate
