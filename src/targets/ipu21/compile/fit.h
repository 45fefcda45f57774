#pragma once

#include <vector>

#include "targets/ipu21/compile/compile.h"

namespace tw::ipu {

struct Fit {
  int chips;
  int tiles;
  DType precision;
};

/// For a model that does not fit as `options` say: more tiles that hold it, more chips that do, and
/// a narrower precision that does, where there are such. Each has been planned, with no pinned
/// choices.
std::vector<Fit> find_fits(const graph::Graph& model, const CompileOptions& options);

}  // namespace tw::ipu
