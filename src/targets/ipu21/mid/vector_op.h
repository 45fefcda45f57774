#pragma once

#include <functional>

#include "targets/ipu21/mid/operators.h"

namespace tw::ipu::mid {

/// A kernel over the rows of `shape`, with its operands in the forms that it takes them.
class VectorOp {
 public:
  /// The cycles of the work on one block.
  using BlockCost = std::function<Cycles(const KernelCall& call, std::int64_t blocks_across,
                                         const Machine& machine)>;

  /// With `call.in_panels`, the shape is [images, positions, channels], and all stays in panels.
  VectorOp(Planner& planner, const KernelCall& call, Shape shape);

  VectorOp& add(const Source& source, Operand::Form form);
  /// In the smallest form that holds it.
  VectorOp& add(const Argument& argument);

  /// Among the operands' present owners and the even grids. By default the work is the kernel.
  Layout choose_owners(const BlockCost& cost = {}) const;
  /// Places the operands for `layout`. The caller adds what the kernel writes.
  Compute prepare(const Layout& layout) const;
  Source emit(const Layout& layout) const;

  const KernelCall& call() const { return call_; }

 private:
  /// The owners of each full operand that is stored once. A product's result stays in its panels if
  /// the kernel treats all elements alike.
  std::vector<Layout> producers() const;
  /// A row of `source` for each part of the rows, if each part lies in one image.
  std::optional<ValueId> place_by_image(const Source& source, const Layout& layout) const;
  /// Receiving what is not in place. `layout` is null if no operand can be.
  Cycles arrival_cycles(const ShardFormat& cell, const Layout* layout) const;

  Planner& planner_;
  KernelCall call_;
  Shape shape_;
  std::array<std::optional<Source>, kMostOperands> sources_;
  /// For an operand that has one row for each image, those rows.
  std::array<std::optional<Source>, kMostOperands> by_image_;
  int next_ = 1;
};

}  // namespace tw::ipu::mid
