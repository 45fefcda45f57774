#include "driver/tiled/engine.h"

#include <algorithm>
#include <sstream>

#include "report/cpu_page.h"
#include "support/error.h"
#include "support/memory.h"
#include "support/parallel.h"

namespace tw::driver {
namespace {

constexpr std::int64_t kRoomForPrograms = 48 << 20;

template <class... Parts>
void dump(std::ostream& out, const Parts&... parts) {
  std::ostringstream text;
  print(text, parts...);
  out << printable(text.view());
}

}  // namespace

Engine::Key Engine::key_of(std::span<const Tensor> inputs) {
  Key key;
  for (const Tensor& input : inputs)
    key.types["step " + std::to_string(key.types.size())] = input.type();
  return key;
}

Recorded& Engine::recorded(const Key& key, const std::function<SharedGraph()>& make_graph,
                           const Poll& poll) {
  const auto known = std::ranges::find(programs_, key, &decltype(programs_)::value_type::first);
  if (known != programs_.end()) {
    programs_.splice(programs_.begin(), programs_, known);
    return *known->second;
  }
  const auto lowered = [&] {
    const ThreadLimit alone(1);  // Or folding would leave other threads spinning beside the run.
    const SharedGraph graph = make_graph();
    if (options_.dump_stage == "graph") dump(*options_.dump, *graph);
    if (options_.verifies) verify(*graph);
    if (poll) poll();
    return tiled::lower(*graph, key.types.size(), weights(), repertoire());
  };
  // A decoder's cache takes what memory there is, so its programs must not grow into the rest.
  if (options_.decodes && programs_.size() > 1 && spare_memory() < kRoomForPrograms)
    programs_.pop_back();
  tiled::Program program = lowered();
  programs_.emplace_front(key, compile(std::move(program), poll));
  if (std::ssize(programs_) > options_.cached_shapes * pieces_) programs_.pop_back();
  return *programs_.front().second;
}

void Engine::inspect(const tiled::Program& program, const tiled::Placement& placement,
                     const tiled::Schedule& schedule) const {
  if (options_.dump_stage == "tiles") dump(*options_.dump, program, placement, schedule);
  if (options_.verifies) verify(program, placement, schedule);
}

void Engine::timed(const std::function<void()>& work) {
  if (is_timing_) return work();
  if (options_.profile) take_swimlane();  // What other work has left.
  const auto start = std::chrono::steady_clock::now();
  scaling_.reset();
  is_timing_ = true;
  const std::unique_ptr<bool, void (*)(bool*)> reset(&is_timing_,
                                                     [](bool* flag) { *flag = false; });
  work();
  run_time_ = std::chrono::steady_clock::now() - start;
  if (options_.profile) swimlane_ = take_swimlane();
}

Swimlane Engine::swimlane() const {
  require(options_.profile,
          "a report or a trace on {} needs a session that was made with 'profile'",
          name_of(options_.target));
  return swimlane_ ? swimlane_() : Swimlane();
}

double Engine::measure_parallelism() { return report::scaling_of(swimlane()).parallelism; }

const report::Scaling& Engine::scaling(bool predicts) {
  if (!scaling_) scaling_ = {measure_parallelism()};
  if (predicts && scaling_->predictions.empty()) scaling_->predictions = predict();
  return *scaling_;
}

std::unique_ptr<Engine> make_engine(NamedTensors weights, const Options& options) {
  if (options.target == Target::kCpu) return make_cpu_engine(std::move(weights), options);
#ifdef TILEWRIGHT_HAS_CUDA_TARGET
  return make_cuda_engine(std::move(weights), options);
#else
  fail(
      "this build cannot run on a GPU: it has no cuda target\n  help: build it where nvcc is "
      "installed");
#endif
}

}  // namespace tw::driver
