#include "passes/deferred_weights.h"

#include <algorithm>

#include "graph/types.h"
#include "reference/interpreter.h"
#include "support/byte_source.h"

namespace tw::passes {
namespace {

constexpr std::int64_t kFewestDeferredElements = 1 << 16;

class ComputedBytes : public ByteSource {
 public:
  ComputedBytes(std::span<const Tensor> operands, DeferredWeights::Compute compute)
      : operands_(operands.begin(), operands.end()), compute_(std::move(compute)) {}

  void read(std::int64_t first, std::span<std::byte> to) const override {
    std::vector<Tensor> borrowed = operands_;
    for (Tensor& operand : borrowed) {
      if (operand.is_in_file()) operand = operand.unloaded().value();
    }
    const Tensor result = compute_(borrowed);
    std::ranges::copy(result.span<std::byte>().subspan(first, to.size()), to.begin());
  }

 private:
  std::vector<Tensor> operands_;
  DeferredWeights::Compute compute_;
};

}  // namespace

graph::Folder DeferredWeights::folder() {
  return [this](const graph::Op& op, std::span<const Tensor> operands) {
    std::vector<TensorType> types(operands.size());
    std::ranges::transform(operands, types.begin(), &Tensor::type);
    return fold(key_of(op), operands, graph::result_types(op, types)[0],
                [op](std::span<const Tensor> in) { return reference::evaluate(op, in); });
  };
}

Tensor DeferredWeights::fold(std::vector<std::int64_t> key, std::span<const Tensor> operands,
                             const TensorType& type, const Compute& compute) {
  for (const Tensor& operand : operands) {
    key.insert(key.end(),
               {reinterpret_cast<std::intptr_t>(operand.identity()), operand.type().rank()});
    key.insert(key.end(), operand.shape().begin(), operand.shape().end());
  }
  if (const auto found = known_.find(key); found != known_.end()) return found->second.result;
  // A narrower result may be held in float32, so only that type is sure in advance.
  const bool defers = type.dtype == DType::kF32 && type.count() >= kFewestDeferredElements;
  Tensor result =
      defers ? Tensor(type, std::make_shared<ComputedBytes>(operands, compute)) : compute(operands);
  known_.emplace(std::move(key), Folded{{operands.begin(), operands.end()}, result});
  return result;
}

}  // namespace tw::passes
