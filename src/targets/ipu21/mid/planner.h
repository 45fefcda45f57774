#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "targets/ipu21/mid/gemm_grid.h"
#include "targets/ipu21/mid/mid.h"
#include "targets/ipu21/mid/weights.h"

namespace tw::ipu::mid {

/// A constant or an input, which is laid out to suit whatever reads it first.
struct Unplaced {
  std::string name;
  Constant data = {};  // Without layers for an input.
  std::optional<ValueId> value = {};
  /// Rearrangements of this constant made so far, so that each is stored once.
  std::vector<std::pair<Strided, std::shared_ptr<Unplaced>>> rearranged = {};
  /// Its FP8 forms, by the length of their rows.
  std::vector<std::pair<std::int64_t, std::shared_ptr<Unplaced>>> in_fp8 = {};
  /// Its form in the other of F16 and F32.
  std::shared_ptr<Unplaced> converted = {};
};

/// A tensor of the model, as the planner knows it.
struct Source {
  Shape shape;
  DType dtype = DType::kF32;
  ViewPtr view;  // Null if `unplaced` says where it comes from.
  std::shared_ptr<Unplaced> unplaced = {};

  std::int64_t count() const { return element_count(shape); }
  bool is_constant() const { return unplaced && !unplaced->data.layers.empty(); }
  Source reshaped(Shape to) const { return {std::move(to), dtype, view, unplaced}; }
};

/// [1, rows, columns], with all axes but the last as rows.
Index3 as_rows(const Shape& shape);

/// Builds a Program: values are requested in the layout that a kernel needs, and the conversions
/// asked for since the last kernel are gathered into one Move.
class Planner {
 public:
  Planner(const Target& target, const Options& options, std::int64_t scratch_bytes);

  const Target& target() const { return program_.target; }
  const Machine& machine() const { return program_.target.machine; }
  int tiles() const { return program_.target.tiles; }
  /// Of everything but wide values and the operands of FP8 products.
  DType precision() const { return vector_type(program_.precision); }
  /// What one matrix product may take on a tile.
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  int most_halvings() const { return options_.most_halvings; }
  Program& program() { return program_; }

  /// What the work and the questions from here on belong to.
  void start_operator(graph::Origin origin, std::string name, int repeats);
  /// Runs `work`, whose questions are about a part of the operator, such as " (scores)".
  template <class Work>
  auto in_part(const char* suffix, const Work& work) {
    const std::string whole = std::exchange(name_, name_ + suffix);
    auto result = work();
    name_ = whole;
    return result;
  }
  Answer choose(Aspect aspect, std::vector<Option> options,
                const Chooser::Unlisted& unlisted = {}) {
    return chooser_.choose({name_, aspect}, repeats_, std::move(options), unlisted);
  }
  /// Whether the user's plan has a choice for the operator of that name.
  bool is_pinned(const std::string& name) const;
  /// Null unless this operator is a product that could run in FP8.
  const ProductScales* calibration() const;
  const std::vector<RatedGrid>& grids(const GemmProblem& problem) {
    return (options_.shortlists ? *options_.shortlists : own_shortlists_)
        .find(problem, target(), scratch_bytes_);
  }

  Source constant(std::string name, const std::vector<Tensor>& layers, DType dtype) const;
  Source as_fp8(const Source& constant, const Scales& scales) const;
  Source stored(ValueId value, Shape shape) const;
  Source remap(const Source& source, const Strided& map);
  Source expand(const Source& source, const Shape& shape);
  /// `axis` counts from the end: -1 is the last.
  Source slice(const Source& source, int axis, std::int64_t start, std::int64_t end);
  Source concatenate(std::span<const Source> parts, int axis);
  /// Gives a constant or an input a place if it has none.
  ViewPtr view(const Source& source);

  /// The layout in which all of `source` is stored already, if there is one.
  const Layout* current_layout(const Source& source) const;
  /// Even shares for all tiles, but no needlessly small ones.
  Layout spread(const Index3& shape, bool is_constant = false) const;

  ValueId add_value(const Layout& layout, DType dtype, const char* role = nullptr);
  /// `source` in `layout`: the value that holds it, or a new one that a Move will fill.
  ValueId place(const Source& source, const Layout& layout);
  /// Always a Move, into a value that exists.
  void convert(const Source& source, ValueId to);
  void compute(Compute compute);
  /// Emits the Move gathered so far.
  void flush();
  /// Exchange moves runs of words, so a transposing view first goes through the pack kernel.
  ViewPtr contiguous_view(const Source& source);

  Program finish() &&;

 private:
  void add_weight(const Source& constant, Layout layout, std::vector<Weight::Home> homes);
  ValueId readable(ValueId value);
  ViewPtr transpose_by_kernel(const Source& source, const Index3& shape);

  const Options& options_;
  Program program_;
  std::int64_t scratch_bytes_;
  Chooser chooser_;
  GridShortlists own_shortlists_;
  WeightBalancer balancer_;
  graph::Origin origin_;
  std::string name_;
  int repeats_ = 1;
  Move pending_;
};

}  // namespace tw::ipu::mid
