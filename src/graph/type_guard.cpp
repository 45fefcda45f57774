#include "graph/type_guard.h"

#include "graph/types.h"
#include "support/error.h"

namespace tw::graph {
namespace {

/// Equal for the same call in each of a model's layers, so that it is checked once.
std::vector<std::int64_t> key_of_call(const SymbolicCall& call) {
  std::vector<std::int64_t> key = key_of(call.op);
  const auto add = [&](const Dims& dims) {
    key.push_back(std::ssize(dims));
    for (const Dim& dim : dims) key.insert(key.end(), {dim.form().first, dim.form().second});
  };
  add(call.sizes);
  add(call.result);
  for (const SymbolicCall::Operand& operand : call.operands) add(operand.shape);
  return key;
}

bool holds_at(const SymbolicCall& call, const Symbols::Values& values) {
  std::vector<TensorType> types;
  types.reserve(call.operands.size());
  for (const auto& [dtype, shape] : call.operands) types.push_back({dtype, values.of(shape)});
  try {
    return result_types(with_sizes(call.op, call.sizes, values), types)[0].shape ==
           values.of(call.result);
  } catch (const Error&) {  // An import at these shapes will name the node.
    return false;
  }
}

}  // namespace

void guard_types(Symbols& symbols, SymbolicCall call) {
  std::vector<std::int64_t> key = key_of_call(call);
  symbols.add_check(std::move(key), [call = std::move(call)](const Symbols::Values& values) {
    return holds_at(call, values);
  });
}

Op with_sizes(Op op, const Dims& sizes, const Symbols::Values& values) {
  if (sizes.empty()) return op;
  const std::vector<std::int64_t*> places = sizes_in(op);
  for (std::size_t i = 0; i < places.size(); ++i) *places[i] = values.of(sizes[i]);
  return op;
}

}  // namespace tw::graph
