#pragma once

#include <array>

#include "targets/ipu21/mid/planner.h"
#include "targets/ipu21/mid/route.h"

namespace tw::ipu::mid {

struct OperandRequest {
  Source source;
  Layout layout;
  bool paired = false;
  /// For each layer, if the operand is FP8.
  Scales scales = {};
  /// As in OperandCell.
  bool from_panels = false;
  /// A constant is stored on every tile that uses it.
  bool stays = false;
};

/// Brings the left and the right operand of a product to its tiles. They advance in step, so that
/// their transfers share phases.
std::array<ValueId, 2> plan_operands(Planner& planner, OperandRequest left, OperandRequest right);

}  // namespace tw::ipu::mid
