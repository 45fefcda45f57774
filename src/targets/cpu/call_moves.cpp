// Operators that move or convert values, and those that are left to the interpreter.

#include <cmath>
#include <cstring>

#include "graph/indexing.h"
#include "reference/interpreter.h"
#include "support/error.h"
#include "support/parallel.h"
#include "targets/cpu/calls.h"

namespace tw::cpu {
namespace {

bool is_matrix_of_bytes(const tiled::View& view, DType dtype) {
  return (dtype == DType::kU8 || dtype == DType::kI8) &&
         (view.stride(-1) == 1 || view.stride(-2) == 1);
}

template <class Index>
class Gathering {
 public:
  Gathering(const Part& part, const tiled::Gather& op, const tiled::Program& program)
      : part_(part),
        op_(op),
        program_(program),
        stored_(program.dtype(op.data)),
        held_(program.dtype(part.out)),
        width_(part.out.extent(1)),
        data_(part.frame.start_of<std::byte>(op.data.buffer)),
        indices_(part.frame.first_of<Index>(op.indices)),
        strides_(dense_strides(op.data.shape())) {}

  void run() const {
    const tiled::Range rows = part_.rows();
    const bool picks_values = op_.picks_values();
    InterruptCounter interrupts;
    for (std::int64_t row = rows.first; row < rows.first + rows.count; ++row) {
      interrupts.count(width_);
      std::byte* to = part_.frame.start_of<std::byte>(part_.out.buffer) +
                      (part_.out.layout.offset + row * width_) * size_of(held_);
      if (picks_values) {
        with_storage(held_, [&]<class T>(T) { pick(row, reinterpret_cast<T*>(to)); });
      } else {
        copy_block(start_of_block(row), to);
      }
    }
  }

 private:
  std::int64_t checked(std::int64_t index, std::int64_t extent) const {
    if (index < -extent || index >= extent) [[unlikely]]
      refuse();
    return index < 0 ? index + extent : index;
  }

  /// Says which of the model's indices is the first to be out of range.
  [[noreturn]] void refuse() const {
    in_context([&] { return op_.context; },
               [&] {
                 return graph::block_table(
                     op_.form, op_.data.shape(),
                     part_.frame.read(op_.all_indices, program_.dtype(op_.all_indices)));
               });
    throw InternalError("an index is out of range only for the kernel");
  }

  std::int64_t start_of_block(std::int64_t row) const {
    const int axis = op_.form.axis;
    const std::int64_t outer_stride = op_.data.extent(axis) * strides_[axis];
    const std::int64_t each = part_.out.extent(0) / (op_.data.count() / outer_stride);
    std::int64_t start = row / each * outer_stride;
    if (op_.form.form == graph::Gather::Form::kSlices)
      return start +
             checked(indices_[row % each * op_.indices.stride(0)], op_.data.extent(axis)) * width_;
    const int length = static_cast<int>(op_.indices.extent(-1));
    for (int i = 0; i < length; ++i)
      start += checked(indices_[row * length + i], op_.data.extent(axis + i)) * strides_[axis + i];
    return start;
  }

  void copy_block(std::int64_t start, std::byte* to) const {
    const std::int64_t first = op_.data.layout.offset + start;
    if (data_ != nullptr)
      return tiled::convert_run(width_, data_ + first * size_of(stored_), stored_, to, held_);
    const Tensor row = program_.buffers[op_.data.buffer].contents->part(first, width_);
    tiled::convert_run(width_, row.span<std::byte>().data(), stored_, to, held_);
  }

  template <class T>
  void pick(std::int64_t row, T* to) const {
    const int axis = op_.form.axis;
    const int last = op_.indices.rank() - 1;
    const std::int64_t extent = op_.data.extent(axis);
    const T* data = part_.frame.first_of<T>(op_.data);
    const Index* indices = indices_;
    const bool has_slices = op_.form.form == graph::Gather::Form::kSlices;
    if (has_slices) data += row * extent;
    for (int outer = last - 1; outer >= 0; row /= op_.indices.extent(outer--)) {
      const std::int64_t at = row % op_.indices.extent(outer);
      indices += at * op_.indices.stride(outer);
      if (outer != axis) data += at * strides_[outer];
    }
    const std::int64_t step = has_slices || axis == last ? 0 : 1;
    const std::int64_t stride = strides_[axis];
    const std::int64_t index_step = op_.indices.stride(last);
    for (std::int64_t i = 0, end = width_; i < end; ++i)
      to[i] = data[checked(indices[i * index_step], extent) * stride + i * step];
  }

  const Part& part_;
  const tiled::Gather& op_;
  const tiled::Program& program_;
  DType stored_;
  DType held_;
  std::int64_t width_;
  const std::byte* data_;  // Null for a table that has stayed in its file.
  const Index* indices_;
  Shape strides_;
};

float updated(Function function, float value, float update) {
  switch (function) {
    case Function::kAdd: return value + update;
    case Function::kMul: return value * update;
    case Function::kMax: return update > value || std::isnan(update) ? update : value;
    case Function::kMin: return update < value || std::isnan(update) ? update : value;
    default: return update;
  }
}

}  // namespace

void run_copy(Part& part, const tiled::Copy& op, const tiled::Program& program) {
  const DType from = program.dtype(op.from);
  const DType to = program.dtype(part.out);
  const std::int64_t rows = part.rows().count;
  const std::int64_t columns = part.columns().count;
  if (from == DType::kF32 && to == DType::kF32) {
    part.for_each_matrix([&] { kernels::copy(rows, columns, part.own(op.from), part.result()); });
  } else if (to == DType::kF32 && is_matrix_of_bytes(op.from, from)) {
    part.for_each_matrix([&] {
      copy_from_bytes(rows, columns, part.own<const std::uint8_t>(op.from), from == DType::kI8,
                      part.result());
    });
  } else if (from == DType::kF32 && is_matrix_of_bytes(part.out, to)) {
    part.for_each_matrix(
        [&] { copy_to_bytes(rows, columns, part.own(op.from), part.result<std::uint8_t>()); });
  } else {
    part.frame.convert({part.own_view(op.from), part.own_view(part.out)}, from, to);
  }
}

void run_gather(const Part& part, const tiled::Gather& op, const tiled::Program& program) {
  program.dtype(op.indices) == DType::kI64 ? Gathering<std::int64_t>(part, op, program).run()
                                           : Gathering<std::int32_t>(part, op, program).run();
}

void run_scatter(const Part& part, const tiled::Scatter& op, const tiled::Program& program) {
  const graph::BlockTable table = graph::block_table(
      op.form.places, op.data, part.frame.read(op.indices, program.dtype(op.indices)));
  const std::int64_t columns = part.columns().count;
  const Function function = op.form.function;
  float* const data = part.result().data;
  const float* updates = part.own_columns(op.updates).data;
  InterruptCounter interrupts;
  for (const std::int64_t start : table.starts) {
    interrupts.count(columns);
    for (std::int64_t i = 0; i < columns; ++i)
      data[start + i] = updated(function, data[start + i], updates[i]);
    updates += table.block;
  }
}

void run_interpreted(const Part& part, const tiled::Interpret& op, const tiled::Program& program) {
  std::vector<Tensor> operands;
  operands.reserve(op.operands.size());
  for (const tiled::View& view : op.operands)
    operands.push_back(part.frame.read(view, program.dtype(view)));
  const ThreadLimit alone(1);
  part.frame.write(part.out, program.dtype(part.out), reference::evaluate(op.op, operands));
}

}  // namespace tw::cpu
