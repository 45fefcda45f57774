// The fill policies as in `tilewright fill`, for tasks with fewer and more arguments.
// docs/figures.md explains the tables.

#include <tilewright/runtime.h>

#include <cstdio>
#include <deque>
#include <numeric>
#include <stdexcept>

#include "fill_timing.h"
#include "measure.h"
#include "paged_attention/attention.h"

namespace tw::bench {
namespace {

using paged_attention::Attention;

constexpr std::size_t kSequences = 16;
constexpr std::size_t kGroups = 256;

void check(Attention& attention) {
  if (attention.take_error() > 1e-5) throw std::runtime_error("the attention is wrong");
}

void print_policies(const char* label, const TaskGraph& graph) {
  const auto timings = cli::time_fill_policies(graph);
  const double crossing = line_crossing();
  for (std::size_t i = 0; i < timings.size(); ++i) {
    std::printf("  %-10s %-10s%9.0f%9.0f%9.0f\n", i == 0 ? label : "", name_of(kFillPolicies[i]),
                timings[i].ready.mean, timings[i].task_ns, crossing);
  }
}

void print_heading(const char* title) {
  std::printf("%s, in nanoseconds\n%23s%9s%9s%9s\n  %-10s %-10s%9s%9s%9s\n", title, "", "receive",
              "time", "line", "arguments", "policy", "to start", "per task", "crossing");
}

/// Gives each task exactly kArguments words, and the dependencies that it has in `model`. The first
/// word points to the real call, if that is to be made; the kernel reads all the others.
template <std::size_t kArguments>
class Repacker : public Runtime {
 public:
  Repacker(const Swimlane& model, bool with_kernels)
      : Runtime({.workers = 1}), model_(model), with_kernels_(with_kernels) {}

  template <class Kernel, class... Args>
  void submit(std::string_view name, Kernel* kernel, Args... args) {
    using Call = std::function<void()>;
    using Filler = std::array<std::uint64_t, kArguments - 1>;
    const Call* call = &calls_.emplace_back([=] { kernel(unwrap(args)...); });
    std::vector<TaskId> producers;
    for (const TaskId producer : model_.records[ids_.size()].producers) {
      producers.push_back(ids_[static_cast<std::size_t>(producer)]);
    }
    const auto repacked = [](const Call* real, const Filler& filler) {
      [[maybe_unused]] const volatile auto sum = std::reduce(filler.begin(), filler.end());
      if (real != nullptr) (*real)();
    };
    ids_.push_back(Runtime::submit(name, repacked, with_kernels_ ? call : nullptr, Filler(),
                                   after(producers)));
  }

 private:
  static bool unwrap(bool scalar) { return scalar; }
  template <class View, bool kWrites>
  static View unwrap(Operand<View, kWrites> operand) {
    return operand.view;
  }

  const Swimlane& model_;
  bool with_kernels_;
  std::deque<std::function<void()>> calls_;
  std::vector<TaskId> ids_;
};

template <std::size_t... kArguments>
void sweep(bool with_kernels) {
  Attention attention(kSequences, kGroups, 1);
  Runtime observer({.workers = 1, .swimlane = true});
  observer.run(observer.record([&] { attention.submit(observer); }));
  check(attention);
  const Swimlane model = observer.take_swimlane();

  print_heading(with_kernels ? "Paged attention by argument count"
                             : "The same graph with empty kernels");
  const auto measure = [&]<std::size_t kCount>(Repacker<kCount>&& runtime) {
    print_policies(std::to_string(kCount).c_str(),
                   runtime.record([&] { attention.submit(runtime); }));
    if (with_kernels) check(attention);
  };
  (measure(Repacker<kArguments>(model, with_kernels)), ...);
}

void calibration() {
  std::printf("calibrate_fill: nanoseconds per task, independent / in a chain\n  %-10s",
              "arguments");
  for (const FillPolicy policy : kFillPolicies) std::printf("%16s", name_of(policy));
  std::printf("   best\n");
  for (const FillCalibration& result : calibrate_fill()) {
    std::printf("  %-10d", result.arguments);
    for (const FillCost& cost : result.costs)
      std::printf("%9.0f /%5.0f", cost.ready_ns, cost.gated_ns);
    std::printf("   %s\n", name_of(result.best));
  }
}

}  // namespace
}  // namespace tw::bench

int main(int argc, char** argv) {
  using namespace tw::bench;
  static constexpr auto kSections = std::to_array<Section>({
      {"arguments", [] { sweep<2, 4, 8, 16, 32, 64>(true); }},
      {"empty", [] { sweep<2, 4, 8, 16, 32, 64>(false); }},
      {"calibration", calibration},
  });
  return run_sections(kSections, argc, argv);
}
