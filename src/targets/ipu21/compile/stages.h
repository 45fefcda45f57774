#pragma once

#include <ostream>
#include <sstream>
#include <utility>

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
    if (options_.dump) *options_.dump << printable(kept_ + dump_.str());
  }

  /// `context` is what the stage's `print` and `verify` take besides its result.
  template <class Work, class... Context>
  auto run(std::string_view stage, Work work, const Context&... context) {
    options_.progress(fmt::format("compiling: {}", stage));
    try {
      auto result = work();
      dump(stage, result, context...);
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
    print(dump_, result, context...);
  }

  /// Keeps the dump so far as that of one chip among several.
  void keep_dump(int chip) {
    if (options_.dump_stage.empty() || options_.dump_stage == "graph") return;
    kept_ += fmt::format("chip {}\n{}", chip, std::exchange(dump_, {}).view());
  }

 private:
  const CompileOptions& options_;
  std::string kept_;
  std::ostringstream dump_;
};

}  // namespace tw::ipu
