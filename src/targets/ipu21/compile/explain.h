#pragma once

#include <optional>

#include "targets/ipu21/compile/compile.h"

namespace tw::ipu {

/// Why a plan is what it is. All cycles are modelled.
struct Explanation {
  /// Of a whole inference.
  struct Prices {
    Cycles low = 0;
    Cycles scheduled = 0;
  };
  struct Answer {
    mid::Option option;
    /// Of its chip's whole plan with this answer. Empty where that was not priced, or does not fit.
    std::optional<Cycles> low = {};
    std::optional<Cycles> scheduled = {};
    bool fits = true;
  };
  struct Choice {
    Aspect aspect;
    /// The chosen one, then its runners-up.
    std::vector<Answer> answers;
  };
  struct Operator {
    std::string name;
    int repeats = 1;
    Prices prices = {};  // Its share of the critical path.
    std::vector<Choice> choices = {};
  };
  struct Phase {
    int number;
    std::string op;
    int repeats;
    std::int64_t payload_bytes;
    std::int64_t fragments;
    Cycles estimate;
    /// For a phase that was split in two, both horizons and the barrier between them.
    Cycles horizon;
  };

  Prices total;
  std::vector<Operator> operators;
  std::vector<Phase> phases;
  /// The scheduled critical path by kernel. "exchange" has the barriers, and "copies" the patching.
  std::map<std::string, Cycles> kernels = {};
};

struct ExplainOptions {
  int runners_up = 2;
  /// Only operators whose names contain this get runners-up.
  std::string only = {};
  std::optional<Plan> against = {};
};

struct Explained {
  Compilation compilation;
  Explanation plan;
  std::optional<Explanation> against;  // Without runners-up.
};

Explained explain(const graph::Graph& model, const CompileOptions& options,
                  const ExplainOptions& wanted);

}  // namespace tw::ipu
