#include "driver/session/package_cache.h"

#include <algorithm>
#include <system_error>

#include "driver/samples.h"
#include "driver/tensor_files.h"
#include "support/error.h"
#include "support/file_ledger.h"
#include "support/parallel.h"
#include "targets/ipu21/compile/compile.h"

namespace tw::session {
namespace {

constexpr int kDefaultCachedPackages = 4;

struct Abandoned {};

/// Refuses now what would otherwise wait for the first run.
SessionOptions checked_for_compiler(SessionOptions options) {
  const DType precision = options.precision.value_or(DType::kF32);
  require(precision == DType::kF32 || precision == DType::kF16 || precision == DType::kF8,
          "the precision must be float32, float16 or FP8");
  const int tiles = options.tiles.value_or(ipu::kChipTiles);
  require(tiles >= ipu::kFewestTiles && tiles <= ipu::kChipTiles,
          "tiles is {}, but must be from {} to {}", tiles, ipu::kFewestTiles, ipu::kChipTiles);
  const int effort = options.effort.value_or(ipu::kDefaultEffort);
  require(effort >= 0 && effort <= ipu::kMostEffort, "effort is {}, but must be from 0 to {}",
          effort, ipu::kMostEffort);
  if (!options.calibration.empty()) {
    require(precision == DType::kF8, "calibration chooses FP8 scales, so it needs that precision");
    std::error_code error;
    require(std::filesystem::is_directory(options.calibration, error),
            "'{}' is not a folder of samples to calibrate on", options.calibration.string());
    // It is read later, perhaps from another working directory.
    options.calibration = std::filesystem::absolute(options.calibration);
  }
  if (options.threads == 0) options.threads = default_thread_count();
  if (options.cached_shapes == 0) options.cached_shapes = kDefaultCachedPackages;
  return options;
}

}  // namespace

PackageCache::PackageCache(const std::string& model, const SessionOptions& options)
    : options_(checked_for_compiler(options)), source_(model) {}

const std::string& PackageCache::get(const graph::InputTypes& types, const NamedTensors& inputs,
                                     const Poll& poll) {
  if (const auto found = std::ranges::find(entries_, types, &Entry::types);
      found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return found->bytes;
  }
  return add(types, inputs, options_.calibration.empty(), poll);
}

const std::string& PackageCache::calibrate_again(const graph::InputTypes& types,
                                                 const NamedTensors& inputs, const Poll& poll) {
  // Earlier requests are no samples: a warm-up on small values would keep products out of FP8.
  return add(types, inputs, true, poll);
}

const std::string& PackageCache::add(const graph::InputTypes& types, const NamedTensors& inputs,
                                     bool is_sample, const Poll& poll) {
  if (compiler_.joinable()) await_compiler(poll);  // It was cancelled.

  std::packaged_task<std::string(std::stop_token)> task(
      [this, types, inputs, is_sample, files = FileLedger::current()](const std::stop_token& stop) {
        const FileLedger::Open open(files);
        return compile(types, inputs, is_sample, stop);
      });
  compiled_ = task.get_future();
  compiler_ = std::jthread(std::move(task));
  await_compiler(poll);
  Entry fresh{types, compiled_.get()};
  entries_.remove_if([&](const Entry& entry) { return entry.types == types; });
  entries_.push_front(std::move(fresh));
  if (std::ssize(entries_) > options_.cached_shapes) entries_.pop_back();
  return entries_.front().bytes;
}

void PackageCache::await_compiler(const Poll& poll) {
  try {
    while (poll && compiled_.wait_for(kPollInterval) != std::future_status::ready) poll();
  } catch (...) {
    compiler_.request_stop();
    throw;
  }
  compiler_.join();
}

std::string PackageCache::compile(const graph::InputTypes& types, const NamedTensors& inputs,
                                  bool is_sample, const std::stop_token& stop) const {
  const ThreadLimit limit(options_.threads);
  const graph::Graph model = source_.import(types);
  ipu::CompileOptions options{.target = {options_.tiles.value_or(ipu::kChipTiles)},
                              .precision = options_.precision.value_or(ipu::own_precision(model)),
                              .effort = options_.effort.value_or(ipu::kDefaultEffort),
                              .progress = [&](std::string_view) {
                                if (stop.stop_requested()) throw Abandoned();
                              }};
  if (!options_.calibration.empty()) options.samples = read_samples(model, options_.calibration);
  if (is_sample && options.precision == DType::kF8)
    options.samples.push_back(in_input_order(model, inputs));
  return ipu::encode(ipu::compile(model, options).package);
}

}  // namespace tw::session
