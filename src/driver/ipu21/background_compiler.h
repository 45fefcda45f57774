#pragma once

#include <future>
#include <thread>

#include "driver/core/backend.h"
#include "targets/ipu21/compile/compile.h"

namespace tw::driver {

struct Compiled {
  ipu::Compilation compilation;
  std::size_t samples = 0;  // That FP8 was calibrated on.
};

/// One stage of a large model takes seconds, so a compile that can be cancelled has a thread of its
/// own. A caller that cancels leaves at once, and that thread ends with its stage.
class BackgroundCompiler {
 public:
  /// It must give up when the token says so, and hold copies of whatever the caller may destroy.
  using Compile = std::function<Compiled(const std::stop_token&)>;

  /// On the calling thread, if there is nothing to poll.
  Compiled run(Compile compile, const Poll& poll);
  /// In the child of a fork, where a cancelled compile has no thread to end it.
  void forget_thread() { static_cast<void>(running_.release()); }

 private:
  struct Running {
    std::future<Compiled> result;
    std::jthread thread;
  };

  /// Leaves no thread, unless `poll` throws.
  std::future<Compiled> await(const Poll& poll);

  std::unique_ptr<Running> running_;
};

}  // namespace tw::driver
