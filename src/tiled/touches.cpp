#include "tiled/touches.h"

#include <algorithm>

namespace tw::tiled {
namespace {

std::int64_t end_of(const Footprint& at) { return at.first + (at.rows - 1) * at.pitch + at.length; }

}  // namespace

bool may_overlap(const Footprint& a, const Footprint& b) {
  if (end_of(a) <= b.first || end_of(b) <= a.first) return false;
  const std::int64_t pitch = std::max(a.pitch, b.pitch);
  if (pitch == 0) return true;
  // Seen as rows of the longer pitch, each covers some columns, which may wrap around.
  const auto width = [&](const Footprint& at) {
    return at.pitch == pitch ? at.length : end_of(at) - at.first;
  };
  const std::int64_t apart = ((b.first - a.first) % pitch + pitch) % pitch;
  return apart < width(a) || pitch - apart < width(b);
}

void Touches::add(const Footprint& bytes, std::size_t step) { touches_.push_back({bytes, step}); }

void Touches::sort() {
  const auto start = [](const Touch& touch) { return touch.bytes.first; };
  if (!std::ranges::is_sorted(touches_, {}, start)) {
    const auto middle = touches_.begin() + static_cast<std::ptrdiff_t>(sorted_);
    std::ranges::sort(middle, touches_.end(), {}, start);
    std::ranges::inplace_merge(touches_, middle, {}, start);
  }
  std::int64_t end = 0;
  for (Touch& touch : touches_) touch.end_so_far = end = std::max(end, end_of(touch.bytes));
  sorted_ = touches_.size();
}

void Touches::find(const Footprint& bytes, std::vector<std::size_t>& steps) {
  if (sorted_ < touches_.size()) sort();
  const std::int64_t end = end_of(bytes);
  for (auto touch = std::ranges::upper_bound(touches_, bytes.first, {}, &Touch::end_so_far);
       touch != touches_.end() && touch->bytes.first < end; ++touch) {
    if (may_overlap(touch->bytes, bytes)) steps.push_back(touch->step);
  }
}

}  // namespace tw::tiled
