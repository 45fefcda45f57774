#include "api/session/backend.h"
#include "support/error.h"

namespace tw::session {

std::unique_ptr<Backend> load_for_cpu(const std::string& /*model*/,
                                      const SessionOptions& /*options*/) {
  fail("this build has no cpu target");
}

}  // namespace tw::session
