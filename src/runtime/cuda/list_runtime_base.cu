#include <tilewright/cuda/list_runtime_base.h>

#include <algorithm>

#include "runtime/cuda/device.h"
#include "runtime/cuda/list_launcher.h"
#include "runtime/cuda/staging.h"
#include "runtime/cuda/timeline.h"

namespace tw::cuda {
namespace detail {
namespace {

/// Past any device's shared memory, so that the sums below cannot overflow.
constexpr std::size_t kMostSharedBytes = 1 << 24;

std::uint32_t in_whole_lines(std::size_t bytes) {
  return (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
}

}  // namespace

class ListEngine {
 public:
  ListEngine(const ResidentKernel& kernel, const ListOptions& options)
      : workers_(options.workers == 0 ? device_.multiprocessors() : options.workers),
        shared_(lay_out_shared(kernel, options)),
        most_argument_bytes_(kernel.argument_bytes),
        launcher_(kernel, options, shared_, workers_) {}

  int workers() const { return workers_; }
  ListLauncher& launcher() { return launcher_; }

  TaskId submit(const TaskRequest& task, const TaskOptions& options, const PackedOptions& packed) {
    const auto refuse = [&](const char* why) {
      throw RuntimeError("task '" + std::string(task.name) + "' " + why);
    };
    if (!draft_) refuse("is submitted outside record");
    if (task.arguments.size() > most_argument_bytes_) refuse("has too many bytes of arguments");
    if (task.kernel == kNoKernel && task.after.empty()) refuse("joins no tasks");
    if (options.live.parameter > kParameters) refuse("depends on a parameter that does not exist");
    std::vector<StagedLoad> loads;
    const auto stage = [&](const Staged& staged) {
      const StagedLoad load =
          load_for(task.name, staged.view, staged.slice_bytes, shared_.page_bytes);
      device_.require_reachable(staged.view, task.name);
      if (load.rows != 0) loads.push_back(load);
    };
    stage(options.staged);
    std::ranges::for_each(packed.more_staged, stage);
    if (packed.may_skip_gate && !loads.empty())
      refuse("stages a view, so it must wait at its gate");
    for (const Access& access : task.accesses) device_.require_reachable(access, task.name);

    const TaskId id = draft_->recorder.add(task.name, task.kernel, {}, task.accesses, task.after);
    const auto index = static_cast<std::uint32_t>(id);
    draft_->listed.resize(draft_->recorder.next_id());  // Joins may have followed it.
    draft_->listed[index] = {{task.arguments.begin(), task.arguments.end()},
                             std::move(loads),
                             options.cost.count(),
                             options.live,
                             packed.may_skip_gate};
    for (const Access& access : task.accesses) {
      if (access.writes) draft_->writes.push_back({index, access});
    }
    return id;
  }

  std::shared_ptr<DeviceLists> record(const std::function<void()>& submits) {
    require_ready("record");
    Draft draft;
    draft_ = &draft;
    const std::unique_ptr<Draft*, void (*)(Draft**)> reset(&draft_,
                                                           [](Draft** d) { *d = nullptr; });
    submits();
    Recording recording = std::move(draft.recorder).finish();
    require_staged_unwritten(recording, draft.listed, draft.writes);
    const ListImage image = lay_out_lists(recording, draft.listed, workers_);
    launcher_.wait();  // The copies would wait for the device too, but with no limit.
    return std::make_shared<DeviceLists>(std::move(recording), image, identity_, ++graphs_);
  }

  void launch(const std::shared_ptr<DeviceLists>& graph, const RunOptions& options) {
    require_own(graph);
    require_ready("launch");
    launcher_.launch(graph, options);
  }

  void wait() {
    require_ready("wait");
    launcher_.wait();
  }

  Swimlane swimlane(const std::shared_ptr<DeviceLists>& graph) {
    require_own(graph);
    wait();
    const Recording& recording = graph->recording();
    std::vector<Stamps> stamps = graph->stamps();
    for (std::uint32_t task = 0; task < stamps.size(); ++task) {
      if (recording.is_join(task)) stamps[task].worker = kNoWorker;
    }
    return to_swimlane(recording, stamps, workers_, device_.nominal_ns_per_cycle());
  }

 private:
  struct Draft {
    Recorder recorder{0, 0};
    std::vector<ListedTask> listed;
    std::vector<Write> writes;
  };

  SharedLayout lay_out_shared(const ResidentKernel& kernel, const ListOptions& options) const {
    if (workers_ < 0) throw RuntimeError("the option 'workers' must not be negative");
    if (options.pages > kMostPages) throw RuntimeError("the option 'pages' must be 16 at most");
    if (options.page_bytes == 0 || options.page_bytes % kCopyBytes != 0)
      throw RuntimeError("the option 'page_bytes' must be a positive multiple of 16");
    if (std::max<std::size_t>(options.shared_bytes, options.page_bytes) > kMostSharedBytes)
      throw RuntimeError("the options ask for more shared memory than any GPU has");

    SharedLayout shared{in_whole_lines(options.shared_bytes), 0, options.page_bytes, options.pages};
    shared.first_page = in_whole_lines(shared.notes + notes_bytes(kernel.argument_bytes));
    if (shared.pages == 0) {
      const std::size_t spare =
          std::max<std::size_t>(device_.spare_shared_bytes(kernel, workers_), shared.first_page);
      shared.pages =
          std::clamp<std::size_t>((spare - shared.first_page) / shared.page_bytes, 1, kMostPages);
    }
    device_.require_resident(kernel, shared.first_page + shared.pages * shared.page_bytes,
                             workers_);
    return shared;
  }

  void require_own(const std::shared_ptr<DeviceLists>& graph) const {
    if (!graph || graph->owner() != identity_.get()) {
      throw RuntimeError("this runtime did not record the graph that it was asked to run");
    }
  }
  void require_ready(const std::string& call) const {
    if (draft_ != nullptr) throw RuntimeError(call + " cannot be called inside record");
    device_.require_current();
  }

  Device device_;
  int workers_;
  SharedLayout shared_;
  std::size_t most_argument_bytes_;
  ListLauncher launcher_;
  /// Graphs share it, so no later runtime can have the same address while they live.
  std::shared_ptr<const void> identity_ = std::make_shared<char>();
  std::uint32_t graphs_ = 0;
  Draft* draft_ = nullptr;  // Inside `record`.
};

}  // namespace detail

ListRuntimeBase::ListRuntimeBase(const detail::ResidentKernel& kernel, const ListOptions& options)
    : engine_(std::make_unique<detail::ListEngine>(kernel, options)) {}

ListRuntimeBase::~ListRuntimeBase() {
  try {
    if (!is_hung()) engine_->launcher().wait();
  } catch (const std::exception&) {  // A destructor has nobody to report to.
  }
  // Freeing memory waits for the device, which a task that never ends would make forever.
  if (is_hung()) static_cast<void>(engine_.release());
}

ListGraph ListRuntimeBase::record(const std::function<void()>& submits) {
  ListGraph graph;
  graph.uploaded_ = engine_->record(submits);
  return graph;
}

void ListRuntimeBase::launch(const ListGraph& graph, const RunOptions& options) {
  engine_->launch(graph.uploaded_, options);
}
void ListRuntimeBase::wait() { engine_->wait(); }
Swimlane ListRuntimeBase::swimlane(const ListGraph& graph) {
  return engine_->swimlane(graph.uploaded_);
}
int ListRuntimeBase::workers() const { return engine_->workers(); }
bool ListRuntimeBase::is_hung() const { return engine_->launcher().hung(); }

TaskId ListRuntimeBase::submit_packed(const detail::TaskRequest& request,
                                      const TaskOptions& options,
                                      const detail::PackedOptions& packed) {
  return engine_->submit(request, options, packed);
}

}  // namespace tw::cuda
