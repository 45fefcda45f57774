#pragma once

#include <ostream>
#include <sstream>

#include "targets/ipu21/compile/compile.h"
#include "targets/ipu21/emit/emit.h"

namespace tw::ipu {

/// Runs, dumps, then verifies. The dump is written at the end, also after a failure.
class Stages {
 public:
  explicit Stages(const CompileOptions& options) : options_(options) {}
  Stages(const Stages&) = delete;
  Stages& operator=(const Stages&) = delete;
  ~Stages() {
    if (options_.dump) *options_.dump << printable(dump_.view());
  }

  /// `context` is what the stage's `print` and `verify` take besides its result.
  template <class Work, class... Context>
  auto run(std::string_view stage, Work work, const Context&... context) {
    options_.progress(fmt::format("compiling: {}", stage));
    try {
      auto result = work();
      dump(stage, result, context...);
      using emit::verify;  // A Package is not in that stage's namespace.
      verify(result, context...);
      return result;
    } catch (const InternalError& error) {
      throw InternalError(fmt::format("in stage {}: {}", stage, error.what()));
    }
  }

  /// Replaces the dump of any earlier run of the stage.
  template <class Result, class... Context>
  void dump(std::string_view stage, const Result& result, const Context&... context) {
    if (stage != options_.dump_stage) return;
    dump_ = {};
    using emit::print;
    print(dump_, result, context...);
  }

 private:
  const CompileOptions& options_;
  std::ostringstream dump_;
};

}  // namespace tw::ipu
