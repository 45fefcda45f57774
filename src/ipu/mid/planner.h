#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ipu/mid/mid.h"
#include "ipu/mid/weights.h"

namespace tw::ipu::mid {

/// A constant or an input, which is laid out to suit whatever reads it first.
struct Unplaced {
  std::string name;
  std::vector<Tensor> layers = {};  // In the device's type. Empty for an input.
  std::optional<ValueId> value = {};
  /// Rearrangements of this constant made so far, so that each is stored once.
  std::vector<std::pair<Strided, std::shared_ptr<Unplaced>>> rearranged = {};
};

/// A tensor of the model, as the planner knows it.
struct Source {
  Shape shape;
  DType dtype = DType::kF32;
  ViewPtr view;  // Null if `unplaced` says where it comes from.
  std::shared_ptr<Unplaced> unplaced = {};

  std::int64_t count() const { return element_count(shape); }
  Source reshaped(Shape to) const { return {std::move(to), dtype, view, unplaced}; }
};

/// [1, rows, columns], with all axes but the last as rows.
Index3 as_rows(const Shape& shape);

/// Builds a Program: values are requested in the layout that a kernel needs, and the conversions
/// asked for since the last kernel are gathered into one Move.
class Planner {
 public:
  Planner(const Target& target, const Options& options, std::int64_t scratch_bytes);

  int tiles() const { return program_.target.tiles; }
  DType precision() const { return program_.precision; }
  /// What one matrix product may take on a tile.
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  int most_halvings() const { return most_halvings_; }
  Program& program() { return program_; }

  void set_origin(graph::Origin origin) { origin_ = std::move(origin); }

  Source constant(std::string name, const std::vector<Tensor>& layers) const;
  Source stored(ValueId value, Shape shape) const;
  Source remap(const Source& source, const Strided& map);
  Source expand(const Source& source, const Shape& shape);
  Source concatenate(std::span<const Source> parts, int axis);
  /// Gives a constant or an input a place if it has none.
  ViewPtr view(const Source& source);

  /// The layout in which all of `source` is stored already, if there is one.
  const Layout* current_layout(const Source& source) const;
  /// Even shares for all tiles, but no needlessly small ones.
  Layout spread(const Index3& shape) const;

  ValueId add_value(const Layout& layout, DType dtype, const char* role = nullptr);
  /// `source` in `layout`: the value that holds it, or a new one that a Move will fill.
  ValueId place(const Source& source, const Layout& layout);
  /// Always a Move, into a value that exists.
  void convert(const Source& source, ValueId to);
  void compute(Compute compute);
  /// Emits the Move gathered so far.
  void flush();

 private:
  ValueId add_weight(Unplaced& constant, Layout layout, std::vector<Weight::Home> homes);
  ValueId readable(ValueId value);
  /// Exchange moves runs of words, so a transposing view first goes through the pack kernel.
  ViewPtr contiguous_view(const Source& source);
  ViewPtr transpose_by_kernel(const Source& source, const Index3& shape);

  Program program_;
  std::int64_t scratch_bytes_;
  int most_halvings_;
  WeightBalancer balancer_;
  graph::Origin origin_;
  Move pending_;
};

}  // namespace tw::ipu::mid
