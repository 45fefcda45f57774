// What the products with a NarrowMatrix share, compiled once for each instruction set.

#if defined(TW_KERNELS_NARROW_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_NARROW_PANEL_INL_H
#undef TW_KERNELS_NARROW_PANEL_INL_H
#else
#define TW_KERNELS_NARROW_PANEL_INL_H
#endif

#include <algorithm>

#include "targets/cpu/kernels/dense.h"
#include "targets/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

inline constexpr int kStrips = StripedPanel::kVectors;
inline constexpr std::int64_t kWidth = kStrips * kLanes;
/// How far ahead each stream of weights is fetched. Less leaves memory idle; more overflows L1.
inline constexpr std::int64_t kFetchAhead = 1024;

/// The bias and the results of one panel, which may reach past the last column.
class PanelEdge {
 public:
  PanelEdge(const Linear& p, std::int64_t column)
      : out_(p.out.from(0, column)), width_(std::min(kWidth, p.columns - column)) {
    if (p.bias != nullptr) std::copy_n(p.bias + column, width_, bias_.data());
  }

  HWY_INLINE V bias(int strip) const { return load(&bias_[strip * kLanes]); }
  HWY_INLINE void put(std::int64_t row, int strip, V sums) const {
    float* to = out_.from(row, strip * kLanes).data;
    if (HWY_LIKELY(width_ == kWidth)) return store(sums, to);
    std::array<float, kLanes> lanes;
    store(sums, lanes.data());
    std::copy_n(lanes.data(), std::clamp<std::int64_t>(width_ - strip * kLanes, 0, kLanes), to);
  }

 private:
  MutableMatrix out_;
  std::int64_t width_;
  std::array<float, kWidth> bias_{};
};

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
