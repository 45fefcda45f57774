#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/dense.h"
#include "support/ids.h"
#include "targets/cpu/view.h"

/// The cpu target: a graph as tile-sized tasks for the task runtime.
namespace tw::cpu {

struct Buffer {
  enum class Kind : std::uint8_t { kTemporary, kInput, kOutput, kConstant };
  Kind kind = Kind::kTemporary;
  DType dtype = DType::kF32;
  std::int64_t count = 0;
  int index = 0;                        // Among the inputs or the outputs.
  std::optional<Tensor> constant = {};  // Left out if no task reads it.

  std::int64_t bytes() const { return count * size_of(dtype); }
};

/// Where each buffer is in one run.
class Frame {
 public:
  explicit Frame(std::size_t buffers = 0) : starts_(buffers) {}

  void set(BufferId buffer, std::byte* start) { starts_[buffer] = start; }
  template <class T = float>
  T* start_of(BufferId buffer) const {
    return reinterpret_cast<T*>(starts_[buffer]);
  }
  template <class T = float>
  T* first_of(const View& view) const {
    return start_of<T>(view.buffer) + view.layout.offset;
  }
  /// The last two axes of an F32 view, from `offset` in its buffer on.
  template <class T = const float>
  kernels::MatrixOf<T> matrix(const View& view, std::int64_t offset) const {
    return {start_of<T>(view.buffer) + offset, view.stride(-2), view.stride(-1)};
  }
  /// A copy of a view whose buffer holds `dtype`.
  Tensor read(const View& view, DType dtype) const;

 private:
  IdVector<BufferId, std::byte*> starts_;
};

struct Task {
  std::string name;  // The kernel, and the node that it came from.
  std::vector<View> reads;
  View writes;
  std::function<void(const Frame&)> run;
  /// The weights that it reads first.
  kernels::PackedMatrix::Panel weights = {};
};

/// Running the tasks in order computes the model.
struct Program {
  /// One of the model's tensors, whole once `tasks_before` tasks have run.
  struct Named {
    std::string name;
    View view;
    std::size_t tasks_before;
  };
  struct Output {
    std::string name;
    TensorType type;
  };

  IdVector<BufferId, Buffer> buffers;
  std::vector<Task> tasks;
  std::vector<Output> outputs;
  std::vector<Named> tensors;
  std::vector<std::shared_ptr<const kernels::PackedMatrix>> packed_weights;
};

}  // namespace tw::cpu
