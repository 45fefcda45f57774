#include <algorithm>
#include <bitset>

#include "support/error.h"
#include "tiled/schedule.h"

namespace tw::tiled {
namespace {

using StepIndex = std::uint32_t;
constexpr StepIndex kNoStep = ~StepIndex{0};

/// Calls `visit` with the place in its buffer of each element, but once for one that is broadcast.
template <class Visit>
void for_each_element(const Strided& layout, std::size_t axis, std::int64_t at, Visit& visit) {
  if (axis == layout.shape.size()) return visit(at);
  const std::int64_t extent = layout.strides[axis] == 0 ? 1 : layout.shape[axis];
  const std::int64_t stride = layout.strides[axis];
  if (axis + 1 == layout.shape.size()) {
    for (std::int64_t i = 0; i < extent; ++i) visit(at + i * stride);
  } else {
    for (std::int64_t i = 0; i < extent; ++i)
      for_each_element(layout, axis + 1, at + i * stride, visit);
  }
}

class Verifier {
 public:
  Verifier(const Program& program, const Placement& placement, const Schedule& schedule)
      : program_(program),
        placement_(placement),
        steps_(schedule.steps),
        must_follow_(steps_.size()) {}

  void run() {
    check_steps();
    measure_memory();
    follow_writes();
    follow_overwrites();
    check_order();
  }

 private:
  std::string label(StepIndex step) const {
    const std::size_t task = steps_[step].task.value();
    const Operator& op = program_.operators[program_.tasks[task].op];
    return fmt::format("task {} ({} of '{}')", task, kernel_name(op.whole.work), op.origin.name);
  }
  const Tile& whole_of(StepIndex step) const {
    return program_.operators[program_.tasks[steps_[step].task.value()].op].whole;
  }
  Accesses accesses_of(StepIndex step) const {
    return accesses(whole_of(step), program_.tasks[steps_[step].task.value()].box);
  }

  void check_steps() {
    for (StepIndex step = 0; step < steps_.size(); ++step) {
      for (const std::size_t producer : steps_[step].producers)
        invariant(producer < step, "step {} waits for step {}, which is not earlier", step,
                  producer);
      if (!steps_[step].task) continue;
      invariant(
          steps_[step].task == with_tasks_.size() && with_tasks_.size() < program_.tasks.size(),
          "step {} does not have the next task", step);
      with_tasks_.push_back(step);
      const Box& box = program_.tasks[*steps_[step].task].box;
      invariant(std::ssize(box) <= whole_of(step).out.rank(),
                "the box of step {} has too many axes", step);
      Accesses touched = accesses_of(step);
      if (!program_.buffers[touched.writes.buffer].is_written())
        invariant(false, "{} writes an input or a constant", label(step));
      touched.reads.push_back(touched.writes);
      for (const View& view : touched.reads) {
        const auto [lowest, highest] = reach_of(view.layout);
        if (lowest < 0 || highest >= program_.buffers[view.buffer].count)
          invariant(false, "{} reaches outside buffer {}", label(step), index_of(view.buffer));
      }
    }
    invariant(with_tasks_.size() == program_.tasks.size(), "task {} has no step",
              with_tasks_.size());
  }

  /// A cell is as many bytes as always go together.
  void measure_memory() {
    std::int64_t end = 0;
    for (const BufferId id : program_.buffers.ids()) {
      const Buffer& buffer = program_.buffers[id];
      if (!buffer.is_written()) continue;
      const std::int64_t offset = placement_.offsets[id];
      invariant(offset % size_of(buffer.dtype) == 0 &&
                    (buffer.kind != Buffer::Kind::kTemporary
                         ? offset >= placement_.bytes
                         : offset >= 0 && offset + buffer.bytes() <= placement_.bytes),
                "buffer {} is misaligned, or outside its memory", index_of(id));
      cell_bytes_ = std::min<std::int64_t>(cell_bytes_, size_of(buffer.dtype));
      end = std::max(end, offset + buffer.bytes());
    }
    cells_.resize(end / cell_bytes_);
  }

  template <class Visit>
  void for_each_cell(const View& view, Visit visit) {
    if (!program_.buffers[view.buffer].is_written()) return;
    StepIndex* first = cells_.data() + placement_.offsets[view.buffer] / cell_bytes_;
    const std::int64_t each = size_of(program_.dtype(view)) / cell_bytes_;
    auto visit_element = [&](std::int64_t element) {
      for (std::int64_t i = 0; i < each; ++i) visit(first[element * each + i]);
    };
    for_each_element(view.layout, 0, view.layout.offset, visit_element);
  }

  /// Calls `visit` with the step in each cell of the view, but not twice running with the same.
  template <class Visit>
  void for_each_owner(const View& view, Visit visit) {
    std::optional<StepIndex> last;
    for_each_cell(view, [&](StepIndex owner) {
      if (last != owner) visit(*(last = owner));
    });
  }

  void follow_read(StepIndex step, const View& view) {
    for_each_owner(view, [&](StepIndex writer) {
      if (writer == kNoStep)
        invariant(false, "{} reads a part of buffer {} that is unwritten", label(step),
                  index_of(view.buffer));
      if (writer == step || whole_of(writer).out.buffer != view.buffer) {
        invariant(false,
                  "{} reads buffer {}, but {} wrote there last: it is unwritten, or live "
                  "buffers overlap",
                  label(step), index_of(view.buffer), label(writer));
      }
      must_follow_[step].push_back(writer);
    });
  }

  /// Going forward, a cell holds the last step that wrote it.
  void follow_writes() {
    std::ranges::fill(cells_, kNoStep);
    for (const StepIndex step : with_tasks_) {
      const Accesses touched = accesses_of(step);
      for_each_owner(touched.writes, [&](StepIndex writer) {
        if (writer != kNoStep) must_follow_[step].push_back(writer);
      });
      const bool updates = std::holds_alternative<Scatter>(whole_of(step).work);
      if (updates) follow_read(step, touched.reads.back());
      // First, so that a result which overlaps any other operand shows.
      for_each_cell(touched.writes, [&](StepIndex& cell) { cell = step; });
      for (const View& view :
           std::span(touched.reads).first(touched.reads.size() - (updates ? 1 : 0)))
        follow_read(step, view);
    }
    check_outputs();
  }

  void check_outputs() {
    std::vector<bool> written(program_.outputs.size());
    for (const BufferId id : program_.buffers.ids()) {
      const Buffer& buffer = program_.buffers[id];
      if (buffer.kind != Buffer::Kind::kOutput) continue;
      written.at(buffer.index) = buffer.bytes() == program_.outputs[buffer.index].type.bytes();
      for_each_owner({id, dense({buffer.count})}, [&](StepIndex writer) {
        if (writer == kNoStep || whole_of(writer).out.buffer != id) written[buffer.index] = false;
      });
    }
    for (std::size_t i = 0; i < written.size(); ++i) {
      invariant(written[i] || program_.outputs[i].type.count() == 0,
                "output '{}' is not wholly written", program_.outputs[i].name);
    }
  }

  /// Going backward, a cell holds the next step that will write it.
  void follow_overwrites() {
    std::ranges::fill(cells_, kNoStep);
    for (auto step = with_tasks_.rbegin(); step != with_tasks_.rend(); ++step) {
      const Accesses touched = accesses_of(*step);
      for (const View& view : touched.reads) {
        for_each_owner(view, [&](StepIndex writer) {
          if (writer != kNoStep) must_follow_[writer].push_back(*step);
        });
      }
      for_each_cell(touched.writes, [&](StepIndex& cell) { cell = *step; });
    }
  }

  /// Finds which steps follow each of a batch of earlier ones, so that memory stays linear.
  void check_order() const {
    constexpr std::size_t kBatch = 2048;
    for (std::size_t first = 0; first < steps_.size(); first += kBatch) {
      std::vector<std::bitset<kBatch>> follows(steps_.size() - first);
      for (std::size_t step = first; step < steps_.size(); ++step) {
        auto& own = follows[step - first];
        for (const std::size_t producer : steps_[step].producers) {
          if (producer >= first) own |= follows[producer - first];
        }
        for (const StepIndex earlier : must_follow_[step]) {
          if (earlier >= first && earlier < first + kBatch && !own[earlier - first])
            invariant(false, "a dependency is missing: {} must follow {}", label(step),
                      label(earlier));
        }
        if (step < first + kBatch) own.set(step - first);
      }
    }
  }

  const Program& program_;
  const Placement& placement_;
  const std::vector<Schedule::Step>& steps_;
  std::vector<StepIndex> with_tasks_;
  std::vector<std::vector<StepIndex>> must_follow_;
  std::int64_t cell_bytes_ = sizeof(double);
  std::vector<StepIndex> cells_;
};

}  // namespace

void verify(const Program& program, const Placement& placement, const Schedule& schedule) {
  Verifier(program, placement, schedule).run();
}

}  // namespace tw::tiled
