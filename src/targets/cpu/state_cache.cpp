#include "targets/cpu/state_cache.h"

#include "support/arithmetic.h"
#include "support/pages.h"
#include "targets/cpu/page_cache.h"

namespace tw::cpu {

StateCache::StateCache(const std::vector<std::int64_t>& floats) : memory_(kHugePage, huge_pages()) {
  constexpr std::int64_t kFloatsInLine = 16;
  std::int64_t end = 0;
  for (const std::int64_t count : floats)
    starts_.push_back(std::exchange(end, round_up(end + count, kFloatsInLine)));
  bytes_ = std::max(end, kFloatsInLine) * std::int64_t{sizeof(float)};
}

tiled::StateId StateCache::add_state() {
  return states_.add(reinterpret_cast<float*>(take_for_cache(memory_, bytes_, "states")));
}

}  // namespace tw::cpu
