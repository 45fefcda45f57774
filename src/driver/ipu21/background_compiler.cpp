#include "driver/ipu21/background_compiler.h"

#include "support/file_ledger.h"

namespace tw::driver {

Compiled BackgroundCompiler::run(Compile compile, const Poll& poll) {
  if (running_) await(poll);  // It was cancelled.
  if (!poll) return compile({});
  std::packaged_task<Compiled(std::stop_token)> task(
      [compile = std::move(compile), files = FileLedger::current()](const std::stop_token& stop) {
        const FileLedger::Open open(files);
        return compile(stop);
      });
  std::future<Compiled> result = task.get_future();
  running_ = std::make_unique<Running>(Running{std::move(result), std::jthread(std::move(task))});
  return await(poll).get();
}

std::future<Compiled> BackgroundCompiler::await(const Poll& poll) {
  try {
    while (poll && running_->result.wait_for(kPollInterval) != std::future_status::ready) poll();
  } catch (...) {
    running_->thread.request_stop();
    throw;
  }
  running_->thread.join();
  return std::move(std::exchange(running_, nullptr)->result);
}

}  // namespace tw::driver
