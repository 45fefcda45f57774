#pragma once

#include <optional>

#include "targets/ipu21/mid/operators.h"

/// Products of a few rows with a weight. Loading the weight into the matrix unit, or moving it at
/// all, would take longer than the arithmetic, so it stays row-major on the tiles that use it.
namespace tw::ipu::mid {

bool has_few_rows(const GemmProblem& problem);

struct FewRows {
  GemmProblem problem;
  Source left;
  Source weights;  // [columns, inner]
  const PendingNorm* norm;
};

/// Nothing if the planner chooses the usual method, which is estimated to take `in_panels`.
std::optional<Source> try_few_rows(Planner& planner, const FewRows& product, Cycles in_panels,
                                   Addends& addends);

/// The weights [columns, inner] that such a product keeps, in the type of its arithmetic.
Source read_resident(Planner& planner, const Resident& weights);

}  // namespace tw::ipu::mid
