#include "run_steps.h"
#include "support/error.h"

namespace tw::cli {

void run_on_cpu(const ModelFlags& /*model*/, const RunFlags& /*flags*/) {
  fail("--target cpu is not available in this version; use ipu21 or reference");
}

}  // namespace tw::cli
