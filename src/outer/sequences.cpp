// Lists of tensors.

#include <algorithm>

#include "graph/indexing.h"
#include "graph/types.h"
#include "outer/operators.h"
#include "support/error.h"
#include "support/growth.h"
#include "support/interrupt.h"

namespace tw::outer {
namespace {

Shape integers_in(const Value& value) {
  const Tensor& tensor = tensor_in(value);
  require(tensor.dtype() == DType::kI64 || tensor.dtype() == DType::kI32,
          "a position or a size is {}, but must be int32 or int64", name_of(tensor.dtype()));
  return tensor.to_shape();
}

/// From 0 to `last`, which is the default.
std::int64_t position_in(const Sequence& list, const Operands& in, std::size_t index,
                         std::int64_t last) {
  const Shape given = index < in.size() && in[index] ? integers_in(*in[index]) : Shape{last};
  require(given.size() == 1, "the position is not a scalar");
  const std::int64_t position = given[0] < 0 ? given[0] + std::ssize(list) : given[0];
  require(position >= 0 && position <= last, "position {} is out of range for a sequence of {}",
          given[0], list.size());
  return position;
}

void insert(Sequence& list, std::int64_t position, const Tensor& x) {
  require(list.empty() || list[0].dtype() == x.dtype(), "the tensors of a sequence differ in type");
  require_room_in(list, "the sequence");
  list.insert(list.begin() + position, x);
}

Sequence split_to_sequence(const onnx::Attributes& node, const Operands& in) {
  const Tensor& x = tensor_in(*in[0]);
  const int axis = onnx::normalize_axis(node.integer("axis", 0), x.type().rank());
  const std::int64_t whole = x.shape()[axis];
  const bool has_sizes = in.size() > 1 && in[1];
  Shape sizes = has_sizes ? integers_in(*in[1]) : Shape{1};
  bool drops_axis = false;
  if (!has_sizes || tensor_in(*in[1]).shape().empty()) {
    const std::int64_t each = sizes[0];
    // ONNX's text ignores keepdims once a size is given, but PyTorch exports unbind with a size.
    drops_axis = std::min(each, whole) == 1 && !node.flag("keepdims", true);
    require(each > 0, "the size of a part is not positive");
    require_memory(whole / each * kTensorOverhead, "the sequence");
    sizes.assign(whole / each, each);
    if (whole % each != 0) sizes.push_back(whole % each);
  }
  require_memory(std::ssize(sizes) * kTensorOverhead + x.type().bytes(), "the sequence");
  Sequence parts;
  parts.reserve(sizes.size());
  InterruptCounter interrupts;
  std::int64_t first = 0;
  for (const std::int64_t size : sizes) {
    require(size >= 0 && size <= whole - first, "the sizes do not add up to {}", whole);
    parts.push_back(drops_axis ? entry_of(x, axis, first)
                               : read_strided(x, sliced(x.shape(), axis, first, size)));
    interrupts.count(kTensorOverhead + parts.back().count());
    first += size;
  }
  require(first == whole, "the sizes do not add up to {}", whole);
  return parts;
}

}  // namespace

const Tensor& tensor_in(const Value& value) {
  require(std::holds_alternative<Tensor>(value), "it has a sequence in place of a tensor");
  return std::get<Tensor>(value);
}

Tensor joined(Sequence parts, std::int64_t axis, bool is_new_axis) {
  require(!parts.empty(), "an empty sequence has no shape");
  const int along = onnx::normalize_axis(axis, parts[0].type().rank() + (is_new_axis ? 1 : 0));
  require_memory(std::ssize(parts) * kTensorOverhead / 2, "joining the tensors");
  std::vector<TensorType> types;
  types.reserve(parts.size());
  InterruptCounter interrupts;
  for (Tensor& part : parts) {
    interrupts.count();
    Shape shape = part.shape();
    if (is_new_axis) shape.insert(shape.begin() + std::min<int>(along, shape.size()), 1);
    part = part.reshaped(shape);
    types.push_back(part.type());
  }
  const TensorType type = graph::result_types(graph::Concat{along}, types)[0];
  require_memory(type.bytes(), "the result");
  return graph::concatenate(parts, along, type);
}

Tensor entry_of(const Tensor& x, int axis, std::int64_t index) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return read_strided(x, sliced(x.shape(), axis, index, 1)).reshaped(shape);
}

Value run_on_sequence(const std::string& type, const onnx::Attributes& node, Operands in) {
  if (type == "SplitToSequence") return std::make_shared<Sequence>(split_to_sequence(node, in));
  if (type == "SequenceEmpty" || type == "SequenceConstruct") {
    Sequence list;
    for (const auto& each : in) insert(list, std::ssize(list), tensor_in(*each));
    return std::make_shared<Sequence>(std::move(list));
  }
  require(std::holds_alternative<SharedSequence>(*in[0]), "its first input is not a sequence");
  auto& shared = std::get<SharedSequence>(*in[0]);
  const std::int64_t length = std::ssize(*shared);
  if (type == "Identity") return std::move(shared);
  if (type == "SequenceLength") return Tensor::from({DType::kI64, {}}, Shape{length});
  if (type == "SequenceAt") return (*shared)[position_in(*shared, in, 1, length - 1)];
  if (shared.use_count() > 1) shared = std::make_shared<Sequence>(*shared);
  Sequence& list = *shared;
  if (type == "ConcatFromSequence")
    return joined(std::move(list), node.integer("axis"), node.flag("new_axis"));
  if (type == "SequenceInsert") insert(list, position_in(list, in, 2, length), tensor_in(*in[1]));
  if (type == "SequenceErase") list.erase(list.begin() + position_in(list, in, 1, length - 1));
  return std::move(shared);
}

}  // namespace tw::outer
