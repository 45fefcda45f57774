#include "targets/cuda/run/launch.h"

#include <algorithm>
#include <set>

#include "support/error.h"

namespace tw::gpu {
namespace {

/// A part of an attention that is not live has nothing to wait for. But its consumers may rely on
/// it to follow its producers, unless the first part of its head and row does so too: that part is
/// always live, and whatever follows one part follows them all.
class FirstParts {
 public:
  explicit FirstParts(const Plan& plan) : plan_(plan) {}

  /// Call it for the steps in order.
  bool stand_in_for(const tiled::Schedule::Step& step) {
    const tiled::Task& task = plan_.program.tasks[step.task.value()];
    const auto* paged =
        std::get_if<tiled::PagedAttention>(&plan_.program.operators[task.op].whole.work);
    if (paged == nullptr || !paged->parts) return false;
    std::set<std::size_t> own;
    add_producers(step, own);
    std::set<std::size_t>& of_first = producers_[{task.box[0].first, task.box[1].first}];
    if (task.box[2].first != 0) return std::ranges::includes(of_first, own);
    of_first = std::move(own);
    return false;
  }

 private:
  /// A join stands for its own producers.
  void add_producers(const tiled::Schedule::Step& step, std::set<std::size_t>& found) const {
    for (const std::size_t producer : step.producers) {
      const tiled::Schedule::Step& before = plan_.schedule.steps[producer];
      before.task ? static_cast<void>(found.insert(producer)) : add_producers(before, found);
    }
  }

  const Plan& plan_;
  /// Of the present attention's first parts, by head and row.
  std::map<std::pair<std::int64_t, std::int64_t>, std::set<std::size_t>> producers_;
};

}  // namespace

std::optional<DType> arithmetic_of(const tiled::Operator& op, const Locations& locations) {
  const auto* product = product_in(op.whole.work);
  if (product == nullptr) return {};
  if (!is_packed(*product)) return DType::kF32;
  return locations.matrices[columns_of(op.whole.work)->weight].packing == Packing::kBF16
             ? DType::kBF16
             : DType::kF16;
}

Launch::Launch(const Plan& plan, const ProgramMemory& memory, const Stage& operators, Gpu& gpu,
               const TokenLoop* loop)
    : plan_(plan), memory_(memory), gpu_(gpu), runtime_(gpu.runtime(plan.scratch_bytes)) {
  graph_ = runtime_.record([&] {
    const std::vector<TaskId> last = submit_operators(operators);
    if (loop != nullptr) submit_loop(*loop, last);
  });
}

TaskId Launch::submit(const std::string& name, const Call& call, std::span<const TaskId> after,
                      cuda::LiveIf live, bool may_skip_gate) {
  return runtime_.submit_packed(
      {name, static_cast<std::uint32_t>(call.kernel), call.arguments, {}, after},
      {.cost = std::chrono::nanoseconds(call.cost_ns), .live = live}, {call.staged, may_skip_gate});
}

TaskId Launch::join(std::span<const TaskId> tasks) {
  if (tasks.size() == 1) return tasks[0];
  return runtime_.submit_packed({"(join)", cuda::detail::kNoKernel, {}, {}, tasks}, {});
}

/// Returns the tasks that no other follows. The stream orders them with those of other launches.
std::vector<TaskId> Launch::submit_operators(const Stage& operators) {
  const tiled::Program& program = plan_.program;
  const std::vector<tiled::Schedule::Step>& steps = plan_.schedule.steps;
  const Binder binder(plan_, memory_.locations());
  std::vector<std::optional<TaskId>> submitted(steps.size());
  std::vector<bool> is_followed(steps.size());
  std::vector<TaskId> producers;
  FirstParts first_parts(plan_);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const tiled::Task* task = steps[i].task ? &program.tasks[steps[i].task.value()] : nullptr;
    if (task != nullptr && index_of(task->op) >= operators.end) break;
    if (task != nullptr ? index_of(task->op) < operators.first : first_tasks_.empty()) continue;
    producers.clear();
    for (const std::size_t producer : steps[i].producers) {
      if (const auto id = submitted[producer]) producers.push_back(*id);
      is_followed[producer] = true;
    }
    if (task == nullptr) {
      if (!producers.empty()) submitted[i] = join(producers);
      continue;
    }
    const tiled::Operator& op = program.operators[task->op];
    const std::string name = fmt::format("{} {}", kernel_name(op.whole.work), op.origin.name);
    const bool may_skip = first_parts.stand_in_for(steps[i]) && !producers.empty();
    const TaskId id =
        submitted[i].emplace(submit(name, binder.bind(*task, may_skip), producers, {}, may_skip));
    if (first_tasks_.empty() || first_tasks_.rbegin()->second != task->op)
      first_tasks_[id] = task->op;
  }
  std::vector<TaskId> last;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (submitted[i] && !is_followed[i]) last.push_back(submitted[i].value());
  }
  return last;
}

/// The last task overwrites the inputs, so it has to follow every other.
void Launch::submit_loop(const TokenLoop& loop, const std::vector<TaskId>& last) {
  const TaskId step = join(last);
  std::vector<TaskId> searches;
  for (const auto& [call, row] : loop.searches())
    searches.push_back(submit("argmax logits", call, {&step, 1}, {row, kChoosingRows}));
  submit("advance tokens", loop.advance(), searches, {0, kChoosingRows});
}

void Launch::run(const cuda::RunOptions& options) {
  explain_failures([&] { gpu_.run(plan_.scratch_bytes, graph_, options); });
}

void Launch::run_unseen(const cuda::RunOptions& options) {
  explain_failures([&] { runtime_.run(graph_, options); });
}

void Launch::explain_failures(const std::function<void()>& work) {
  try {
    work();
  } catch (const cuda::TaskError& error) {
    const tiled::Operator& op =
        plan_.program.operators[std::prev(first_tasks_.upper_bound(error.task))->second];
    if (const auto* gather = std::get_if<tiled::Gather>(&op.whole.work)) {
      fail("{}: index {} is out of range for an axis of {} entries", gather->context, error.value,
           gather->data.extent(gather->form.axis));
    }
    if (!std::holds_alternative<tiled::Append>(op.whole.work) &&
        !std::holds_alternative<tiled::PagedAttention>(op.whole.work))
      throw;
    fail("{}, at position {}: {}\n  help: use the precision bf16", to_string(op.origin),
         error.value, error.message);
  } catch (const RuntimeError& error) {
    const std::string_view text = error.what();  // Users of a model have no such option.
    fail("on the GPU, {}", text.substr(0, text.rfind(cuda::detail::kTimeoutAdvice)));
  }
}

}  // namespace tw::gpu
