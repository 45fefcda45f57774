#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "graph/builder.h"

namespace tw::passes {

/// Folds operators on weights, for several graphs that then share each result. A large result is
/// computed only when its bytes are asked for, and the steps on the way to it are not kept. A cast,
/// a transpose and a concatenation of a model's weights then take the memory of one copy.
class DeferredWeights {
 public:
  using Compute = std::function<Tensor(std::span<const Tensor> operands)>;

  /// It must not outlive this.
  graph::Folder folder();
  /// For work that is no operator. `key` tells it from other work on the same operands.
  Tensor fold(std::vector<std::int64_t> key, std::span<const Tensor> operands,
              const TensorType& type, const Compute& compute);

 private:
  struct Folded {
    std::vector<Tensor> operands;  // The key has their identities, so they must stay alive.
    Tensor result;
  };
  std::map<std::vector<std::int64_t>, Folded> known_;
};

}  // namespace tw::passes
