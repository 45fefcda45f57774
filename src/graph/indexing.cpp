#include "graph/indexing.h"

#include <cstring>

#include "graph/types.h"
#include "support/error.h"

namespace tw::graph {
namespace {

/// Steps `index` to the next position in row-major order.
void step_index(Shape& index, std::span<const std::int64_t> shape) {
  for (auto axis = std::ssize(index) - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
    index[axis] = 0;
  }
}

}  // namespace

BlockTable block_table(const Gather& op, const Shape& data, const Tensor& indices) {
  const Shape strides = dense_strides(data);
  const auto values = indices.to<std::int64_t>();
  const std::int64_t count = std::ssize(values);
  InterruptCounter interrupts;
  const auto offset = [&](std::int64_t position, std::int64_t axis) {
    interrupts.count();
    const std::int64_t index = values[position];
    require(index >= -data[axis] && index < data[axis],
            "index {} at position {} is out of range for an axis of {} entries", index, position,
            data[axis]);
    return (index < 0 ? index + data[axis] : index) * strides[axis];
  };
  const std::int64_t outer = element_count(std::span(data).first(op.axis));
  const std::int64_t outer_stride = data[op.axis] * strides[op.axis];

  BlockTable table;
  if (op.form == Gather::Form::kSlices) {
    table.block = strides[op.axis];
    table.starts.reserve(outer * count);
    for (std::int64_t o = 0; o < outer; ++o) {
      for (std::int64_t i = 0; i < count; ++i) {
        table.starts.push_back(o * outer_stride + offset(i, op.axis));
      }
    }
  } else if (op.form == Gather::Form::kElements) {
    Shape at(data.size(), 0);
    table.starts.reserve(count);
    for (std::int64_t i = 0; i < count; ++i, step_index(at, indices.shape())) {
      std::int64_t start = 0;
      for (int axis = 0; axis < std::ssize(data); ++axis) {
        start += axis == op.axis ? offset(i, axis) : at[axis] * strides[axis];
      }
      table.starts.push_back(start);
    }
  } else {
    const std::int64_t tuple = indices.shape().back();
    table.block = strides[op.axis + tuple - 1];
    for (std::int64_t i = 0; i < count; i += tuple) {
      std::int64_t start = i / (count / outer) * outer_stride;
      for (std::int64_t j = 0; j < tuple; ++j) start += offset(i + j, op.axis + j);
      table.starts.push_back(start);
    }
  }
  return table;
}

BlockTable block_table(const Patches& op, const Shape& data) {
  const std::size_t axes = op.kernel.size();
  const TensorType operand{DType::kF32, data};
  Shape walk = result_types(op, {&operand, 1})[0].shape;  // [n, position..., c, kernel...]
  walk.back() = data[1];
  walk.insert(walk.end(), op.kernel.begin(), op.kernel.end());
  const Shape strides = dense_strides(data);

  BlockTable table;
  table.starts.resize(element_count(walk));
  Shape at(walk.size(), 0);
  InterruptCounter interrupts;
  for (std::int64_t& start : table.starts) {
    interrupts.count();
    start = at[0] * strides[0] + at[1 + axes] * strides[1];
    for (std::size_t i = 0; i < axes; ++i) {
      const std::int64_t x =
          at[1 + i] * op.strides[i] + at[2 + axes + i] * op.dilations[i] - op.pads[i];
      if (x < 0 || x >= data[2 + i]) {
        start = BlockTable::kPadding;
        break;
      }
      start += x * strides[2 + i];
    }
    step_index(at, walk);
  }
  return table;
}

Tensor concatenate(std::span<const Tensor> parts, int axis, const TensorType& type) {
  const std::int64_t outer = element_count(std::span(type.shape).first(axis));
  std::string bytes;
  bytes.reserve(type.bytes());
  InterruptCounter interrupts;
  for (std::int64_t i = 0; i < outer; ++i) {
    for (const Tensor& part : parts) {
      const std::size_t size = part.bytes().size() / outer;
      interrupts.count(1 + size);
      bytes += part.bytes().substr(i * size, size);
    }
  }
  return {type, std::move(bytes)};
}

Tensor read_blocks(const Tensor& data, const BlockTable& table, const TensorType& type) {
  Tensor result(type);
  const std::int64_t size = size_of(type.dtype);
  char* to = result.mutable_span<char>().data();
  InterruptCounter interrupts;
  for (const std::int64_t start : table.starts) {
    interrupts.count(table.block);
    if (start != BlockTable::kPadding) {
      std::memcpy(to, data.bytes().data() + start * size, table.block * size);
    }
    to += table.block * size;
  }
  return result;
}

}  // namespace tw::graph
