#include "outer/scanned.h"

#include <algorithm>

#include "outer/operators.h"
#include "support/error.h"
#include "support/growth.h"

namespace tw::outer {
namespace {

bool is_fully_declared(const onnx::proto::TypeProto& type) {
  const auto& tensor = type.tensor_type();
  return tensor.has_elem_type() && tensor.has_shape() &&
         std::ranges::all_of(tensor.shape().dim(), [](const auto& dim) {
           return dim.has_dim_value() && dim.dim_value() >= 0;
         });
}

/// An axis of no declared size is empty.
TensorType declared_type(const onnx::proto::TypeProto& type) {
  const auto& tensor = type.tensor_type();
  Shape shape;
  for (const auto& dim : tensor.shape().dim())
    shape.push_back(std::max<std::int64_t>(dim.dim_value(), 0));
  return {tensor.has_elem_type() ? onnx::dtype_of(tensor.elem_type()) : DType::kF32, shape};
}

}  // namespace

Scanned::Scanned(const onnx::SourceNode::Branch& body, std::size_t first)
    : declared_(std::span(body.output_types).subspan(first)),
      inferred_(declared_.size()),
      lists_(declared_.size()) {}

void Scanned::take_from(Values& results) {
  for (auto list = lists_.rbegin(); list != lists_.rend(); ++list, results.pop_back()) {
    require_room_in(*list, "the loop's outputs");
    list->push_back(tensor_in(results.back()));
  }
}

bool Scanned::lacks_types() const {
  return !std::ranges::all_of(declared_, is_fully_declared) && lists_[0].empty();
}

void Scanned::infer_from(const std::optional<ResultTypes>& types) {
  if (types) inferred_.assign(types->end() - std::ssize(lists_), types->end());
}

void Scanned::append_to(Values& results, const Shape& axes, const Shape& reversed) {
  require(axes.size() == size() && reversed.size() == size(),
          "it does not have {} output axes and directions", size());
  for (std::size_t i = 0; i < size(); ++i) {
    if (reversed[i] != 0) std::ranges::reverse(lists_[i]);
    results.emplace_back(lists_[i].empty() ? empty(i, axes[i])
                                           : joined(std::move(lists_[i]), axes[i], true));
  }
}

Tensor Scanned::empty(std::size_t index, std::int64_t axis) const {
  TensorType type = inferred_[index] ? *inferred_[index] : declared_type(declared_[index]);
  type.shape.insert(type.shape.begin() + onnx::normalize_axis(axis, type.rank() + 1), 0);
  return Tensor(type);
}

}  // namespace tw::outer
