#pragma once

#include "tiled/program.h"

namespace tw::gpu {

/// For `passes::legalize`.
bool supports(const graph::Op& op);

/// Whether there is no kernel for it: it is integer or float64 arithmetic, a sort, a scatter, or a
/// gather of single elements.
bool needs_host(const tiled::Program& program, const tiled::Tile& whole);

/// Operators that run in one launch, or on the host between two.
struct Stage {
  bool on_host;
  std::size_t first;
  std::size_t end;
};

/// Reorders a program that has no tasks yet, so that it takes as few launches as it can. What leads
/// from the inputs to index arithmetic goes to the host with it, so a mask costs no launch.
std::vector<Stage> sort_into_stages(tiled::Program& program);

}  // namespace tw::gpu
