#pragma once

#include <optional>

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
  /// It is a GEMM's right operand, of which each tile could use its own share in place.
  bool may_keep_share = false;
};

struct Operands {
  ValueId left;
  ValueId right;
  std::optional<ValueId> own_shares;  // Of `right`, which then lacks them.
};

/// Brings the left and the right operand of a product to its tiles. They advance in step, so that
/// their transfers share phases.
Operands plan_operands(Planner& planner, OperandRequest left, OperandRequest right);

}  // namespace tw::ipu::mid
