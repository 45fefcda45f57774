#include "runtime/cpu/core_exclusion.h"

namespace tw::runtime {

#ifdef __linux__

CoreExclusion::CoreExclusion(int core) {
  if (core < 0 || sched_getaffinity(0, sizeof others_, &others_) != 0 || !CPU_ISSET(core, &others_))
    return;
  CPU_CLR(core, &others_);
  if (CPU_COUNT(&others_) > 0 && sched_setaffinity(0, sizeof others_, &others_) == 0) core_ = core;
}

CoreExclusion::~CoreExclusion() {
  cpu_set_t allowed;
  // If someone else has set the thread's cores meanwhile, that stands.
  if (core_ < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0 ||
      !CPU_EQUAL(&allowed, &others_))
    return;
  CPU_SET(core_, &allowed);
  sched_setaffinity(0, sizeof allowed, &allowed);
}

#else

CoreExclusion::CoreExclusion(int /*core*/) {}
CoreExclusion::~CoreExclusion() = default;

#endif

}  // namespace tw::runtime
