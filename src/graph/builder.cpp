#include "graph/builder.h"

#include <algorithm>
#include <numeric>

#include "graph/decompose.h"
#include "graph/size_arithmetic.h"
#include "graph/symbolic_shapes.h"
#include "graph/type_guard.h"
#include "graph/types.h"
#include "support/error.h"

namespace tw::graph {
namespace {

/// Smaller constants are never freed, since a message may want to show one.
constexpr std::int64_t kFewestReleased = 1024;

Dims joined(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Whether it reads every element once and in order, at any shape.
bool is_always_identity(const Dims& sizes, const Dims& source) {
  const std::size_t rank = sizes.size() / 2;
  Dim next = 1;
  for (std::size_t axis = rank; axis-- > 0;) {
    if (sizes[axis].form() == Dim(1).form()) continue;
    if (sizes[rank + axis].form() != next.form()) return false;
    next = next * sizes[axis];
  }
  return sizes.back().form() == Dim(0).form() && next.form() == product(source).form();
}

Dims sizes_or_fixed(Op op, const Dims& sizes) {
  if (!sizes.empty()) return sizes;
  Dims fixed;
  for (const std::int64_t* size : sizes_in(op)) fixed.push_back(*size);
  return fixed;
}

}  // namespace

Builder::Builder(Folder folder, std::shared_ptr<Symbols> symbols) : folder_(std::move(folder)) {
  graph_.symbols = std::move(symbols);
}

void Builder::suggest_name(ValueId id, const std::string& name) {
  if (graph_.values[id].name.empty()) graph_.values[id].name = name;
}

ValueId Builder::add_value(Value value, int producer) {
  producers_.add(producer);
  is_read_.add(false);
  return graph_.values.add(std::move(value));
}

ValueId Builder::input(std::string name, const TensorType& type) {
  element_count(type.shape);  // Refuses an input past the size limit.
  return graph_.inputs.emplace_back(add_value({std::move(name), type, {}}, -1));
}

ValueId Builder::input(std::string name, DType dtype, const Dims& shape) {
  const ValueId id = input(std::move(name), {dtype, shape.example()});
  if (!shape.is_fixed()) graph_.values[id].dims = shape;
  return id;
}

ValueId Builder::constant(Tensor tensor, std::string name) {
  TensorType type = tensor.type();
  return add_value({std::move(name), std::move(type), std::move(tensor)}, -1);
}

ValueId Builder::constant_of(DType dtype, const Tensor& tensor, std::string name) {
  const bool stays_wide = is_half(dtype) && tensor.dtype() != dtype;
  return add_value(
      {std::move(name), {dtype, tensor.shape()}, tensor.cast(stays_wide ? DType::kF32 : dtype)},
      -1);
}

ValueId Builder::scalar(double value, ValueId like) {
  return constant_of(dtype(like), Tensor::filled({DType::kF64, {}}, value));
}

void Builder::output(std::string name, ValueId value) {
  is_read_[value] = true;
  graph_.outputs.push_back({std::move(name), value});
}

void Builder::release(ValueId id) {
  if (!is_read_[id] && graph_.type(id).count() >= kFewestReleased)
    graph_.values[id].constant.reset();
}

Dims Builder::dims(ValueId id) const {
  const Value& value = graph_.values[id];
  return value.dims.empty() ? value.type.shape : value.dims;
}

std::optional<Dims> Builder::elements(ValueId id) const {
  if (is_float(dtype(id))) return {};
  if (const auto& constant = graph_.values[id].constant) return constant->to_shape();
  const Node* node = producer(id);
  const auto* list = node != nullptr ? node->as<Generate>() : nullptr;
  if (list == nullptr || list->rule != Generate::Rule::kListed) return {};
  return Dims(node->sizes.begin() + rank(id), node->sizes.end());
}

bool Builder::is_symbolic(const std::vector<ValueId>& operands, const Dims& sizes) const {
  return !sizes.is_fixed() ||
         std::ranges::any_of(operands, [&](ValueId id) { return !graph_.values[id].dims.empty(); });
}

Dims Builder::infer_dims(const Op& op, const std::vector<ValueId>& operands,
                         const Dims& sizes) const {
  std::vector<Dims> shapes;
  shapes.reserve(operands.size());
  for (const ValueId id : operands) shapes.push_back(dims(id));
  return result_dims(op, sizes_or_fixed(op, sizes), shapes);
}

std::vector<TensorType> Builder::infer(const Op& op, const std::vector<ValueId>& operands) const {
  std::vector<TensorType> types;
  types.reserve(operands.size());
  for (const ValueId id : operands) types.push_back(graph_.type(id));
  return result_types(op, types);
}

/// The result, if empty tensors decide it. Otherwise what is empty is dropped, or made a constant.
std::optional<ValueId> Builder::without_empty_operands(const Op& op, std::vector<ValueId>& operands,
                                                       const TensorType& result,
                                                       const Dims& sizes) {
  const auto is_empty = [&](ValueId id) { return graph_.type(id).count() == 0; };
  if (result.count() == 0) {
    if (!is_symbolic(operands, sizes)) return constant(Tensor(result));
    // Nothing reads it, so only its shape has to stay right.
    const Dims shape = infer_dims(op, operands, sizes);
    if (product(shape) == 0 && shape.is_fixed()) return constant(Tensor(result));
    return add_node(Generate{Generate::Rule::kListed, result.dtype, result.shape, {}}, {},
                    shape)[0];
  }
  if (std::holds_alternative<Concat>(op)) {
    std::erase_if(operands, is_empty);
    return operands.size() == 1 ? std::optional(operands[0]) : std::nullopt;
  }
  if (std::ranges::none_of(operands, is_empty)) return {};
  // These write nothing.
  if (std::holds_alternative<Scatter>(op) || std::holds_alternative<Overwrite>(op))
    return operands[0];
  for (ValueId& id : operands) {
    if (is_empty(id)) id = constant(Tensor(type(id)));
  }
  // A plain operator is folded now. A fused one may have other operands, so its parts are.
  return decompose(*this, op, operands, sizes);
}

ValueId Builder::add(const Op& op, std::vector<ValueId> operands, const Dims& sizes) {
  if (!is_symbolic(operands, sizes)) return add_simplified(op, std::move(operands), sizes);
  SymbolicCall call{op, sizes, {}, {}};
  for (const ValueId id : operands) call.operands.push_back({dtype(id), dims(id)});
  const ValueId result = add_simplified(op, std::move(operands), sizes);
  call.result = dims(result);
  guard_types(*graph_.symbols, std::move(call));
  return result;
}

ValueId Builder::add_simplified(const Op& op, std::vector<ValueId> operands, const Dims& sizes) {
  std::vector<TensorType> types = infer(op, operands);
  const TensorType& result = types[0];
  if (const auto found = without_empty_operands(op, operands, result, sizes)) return *found;
  const bool symbolic = is_symbolic(operands, sizes);
  if (const auto* view = std::get_if<Strided>(&op)) {
    if (symbolic ? is_always_identity(sizes_or_fixed(op, sizes), dims(operands[0]))
                 : is_identity(*view, graph_.type(operands[0]).count()))
      return reshape(operands[0], symbolic ? infer_dims(op, operands, sizes) : result.shape);
  }
  if ((std::holds_alternative<Reshape>(op) || std::holds_alternative<Cast>(op)) &&
      graph_.type(operands[0]) == result &&
      (!symbolic || infer_dims(op, operands, sizes).has_form_of(dims(operands[0]))))
    return operands[0];
  if (!folder_ || symbolic) return append(op, std::move(operands), sizes, std::move(types))[0];

  if (std::ranges::all_of(operands, [&](ValueId id) { return graph_.is_constant(id); })) {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const ValueId id : operands) tensors.push_back(*graph_.values[id].constant);
    // A rearranged weight keeps its name, so that a memory report can show it.
    return constant_of(result.dtype, folder_(op, tensors),
                       operands.empty() ? "" : graph_.values[operands[0]].name);
  }
  if (graph_.symbols) {
    // A narrower type would wrap, which sums of sizes do not follow.
    const auto fits = [&](const Dim& size) {
      return result.dtype == DType::kI64 || result.dtype == DType::kBool ||
             (result.dtype == DType::kI32 && size >= -kMaxElements && size <= kMaxElements);
    };
    const auto list = fold_sizes(*this, op, operands, result.shape, folder_);
    if (list && std::ranges::all_of(*list, fits))
      return generate(Generate::Rule::kListed, result.dtype, result.shape, *list);
  }
  return append(op, std::move(operands), sizes, std::move(types))[0];
}

std::vector<ValueId> Builder::add_node(const Op& op, std::vector<ValueId> operands,
                                       const Dims& sizes) {
  std::vector<TensorType> types = infer(op, operands);
  return append(op, std::move(operands), sizes, std::move(types));
}

std::vector<ValueId> Builder::append(const Op& op, std::vector<ValueId> operands, const Dims& sizes,
                                     std::vector<TensorType> types) {
  std::vector<ValueId> results;
  results.reserve(types.size());
  for (TensorType& type : types)
    results.push_back(add_value({{}, std::move(type), {}}, static_cast<int>(graph_.nodes.size())));
  if (is_symbolic(operands, sizes)) {
    Dims shape = infer_dims(op, operands, sizes);
    Value& result = graph_.values[results[0]];
    invariant(shape.example() == result.type.shape, "the symbolic shape of {} is wrong",
              name_of(op));
    if (!shape.is_fixed()) result.dims = std::move(shape);
  }
  for (const ValueId id : operands) is_read_[id] = true;
  graph_.nodes.push_back(
      {op, std::move(operands), results, origin_, sizes.is_fixed() ? Dims() : sizes});
  return results;
}

ValueId Builder::apply(Function function, std::vector<ValueId> operands) {
  return add(Pointwise{function}, std::move(operands));
}

ValueId Builder::reshape(ValueId x, const Dims& shape) {
  return add(Reshape{shape.example()}, {x}, shape);
}

ValueId Builder::strided(ValueId x, const Dims& shape, const Dims& strides, const Dim& offset) {
  return add(Strided{shape.example(), strides.example(), offset.example()}, {x},
             joined(joined(shape, strides), {offset}));
}

ValueId Builder::transpose(ValueId x, const Shape& permutation) {
  transposed(graph_.type(x).shape, permutation);  // Refuses what is no permutation.
  const Dims from = dims(x);
  const Dims steps = dense_steps(from);
  Dims shape;
  Dims strides;
  for (const std::int64_t axis : permutation) {
    shape.push_back(from[axis]);
    strides.push_back(steps[axis]);
  }
  return strided(x, shape, strides);
}

ValueId Builder::swap_axes(ValueId x, int a, int b) {
  require(std::max(a, b) < rank(x), "an operand of rank {} has no axis {}", rank(x),
          std::max(a, b));
  Shape permutation(rank(x));
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[a], permutation[b]);
  return transpose(x, permutation);
}

ValueId Builder::expand(ValueId x, const Dims& shape) {
  const Dims from = dims(x);
  broadcast_strides(from.example(), shape.example());  // Refuses what does not broadcast.
  const Dims steps = dense_steps(from);
  Dims strides(shape.size(), 0);
  for (std::size_t i = 0; i < from.size(); ++i) {
    const std::size_t axis = shape.size() - from.size() + i;
    const bool follows = !from[i].is_fixed() && from[i].form() == shape[axis].form();
    if (follows || (from[i] != 1 && from[i] == shape[axis])) strides[axis] = steps[i];
  }
  return strided(x, shape, strides);
}

ValueId Builder::slice(ValueId x, int axis, const Dim& start, const Dim& extent,
                       std::int64_t step) {
  require(axis >= 0 && axis < rank(x), "an operand of rank {} has no axis {}", rank(x), axis);
  Dims shape = dims(x);
  Dims strides = dense_steps(shape);
  const Dim offset = start * strides[axis];
  shape[axis] = extent;
  if (step != 1 && extent > 1) strides[axis] = strides[axis] * step;
  return strided(x, shape, strides, offset);
}

ValueId Builder::generate(Generate::Rule rule, DType dtype, const Dims& shape,
                          const Dims& numbers) {
  return add(Generate{rule, dtype, shape.example(), numbers.example()}, {}, joined(shape, numbers));
}

ValueId Builder::matmul(ValueId left, ValueId right) { return add(MatMul{}, {left, right}); }

const Node* Builder::producer(ValueId id) const {
  return producers_[id] < 0 ? nullptr : &graph_.nodes[producers_[id]];
}

Graph Builder::finish() && {
  IdVector<ValueId, bool> live(graph_.values.size());
  for (const ValueId id : graph_.inputs) live[id] = true;
  for (const Output& output : graph_.outputs) live[output.value] = true;
  for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId id) -> bool { return live[id]; })) continue;
    for (const ValueId id : node->outputs) live[id] = true;
    for (const ValueId id : node->inputs) live[id] = true;
  }

  Graph result;
  result.symbols = graph_.symbols;
  IdVector<ValueId, ValueId> renumbered(graph_.values.size());
  for (const ValueId id : graph_.values.ids()) {
    if (live[id]) renumbered[id] = result.values.add(std::move(graph_.values[id]));
  }
  for (const ValueId id : graph_.inputs) result.inputs.push_back(renumbered[id]);
  for (Node& node : graph_.nodes) {
    if (!live[node.outputs[0]]) continue;
    for (ValueId& id : node.inputs) id = renumbered[id];
    for (ValueId& id : node.outputs) id = renumbered[id];
    result.nodes.push_back(std::move(node));
  }
  for (const Output& output : graph_.outputs) {
    result.outputs.push_back({output.name, renumbered[output.value]});
  }
  graph_ = {};  // Frees the constants that folding left behind.
  return result;
}

}  // namespace tw::graph
