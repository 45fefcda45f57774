#pragma once

#include <array>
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
  bool has_several_readers = false;
};

/// A tensor of the model, as the planner knows it.
struct Source {
  Shape shape;
  DType dtype = DType::kF32;
  ViewPtr view;  // Null if `unplaced` says where it comes from.
  std::shared_ptr<Unplaced> unplaced = {};
  /// For images [n, channels, size...] that are stored as [n, positions, channels]: that form.
  std::shared_ptr<const Source> channels_last = {};

  std::int64_t count() const { return element_count(shape); }
  bool is_constant() const { return unplaced && !unplaced->data.layers.empty(); }
  Source reshaped(Shape to) const {
    const bool same_images =
        channels_last && to.size() > 2 && to[0] == shape[0] && to[1] == shape[1];
    return {std::move(to), dtype, view, unplaced, same_images ? channels_last : nullptr};
  }
  /// Whether it is a constant with this value throughout.
  bool is_all(float value) const;
};

/// What an operator of a decoder's step keeps on its tiles, and its twin for prompts uses too.
struct Resident {
  std::vector<ValueId> values;
  int layers = 1;
};

/// [1, rows, columns], with all axes but the last as rows.
Index3 as_rows(const Shape& shape);

/// If the source is a transpose of what is stored: its shape as a stack of such matrices.
std::optional<Index3> transposition_of(const Source& source);

/// Builds a Program: values are requested in the layout that a kernel needs, and the conversions
/// asked for since the last kernel are gathered into one Move.
class Planner {
 public:
  /// `mean_bytes` is what the average tile will keep of weights and caches. `convolutions` counts
  /// each layer's.
  Planner(const Target& target, const Options& options, std::int64_t mean_bytes,
          std::int64_t convolutions);

  const Target& target() const { return program_.target; }
  const Machine& machine() const { return program_.target.machine; }
  int tiles() const { return program_.target.tiles; }
  /// Of everything but wide values and the operands of FP8 products.
  DType precision() const { return vector_type(program_.precision); }
  /// What one matrix product may take on a tile.
  std::int64_t scratch_bytes() const { return scratch_bytes_; }
  /// What each convolution may keep on a tile, of weights that other tiles keep too.
  std::int64_t kept_bytes() const {
    return scratch_bytes_ / std::max<std::int64_t>(convolutions_, 1);
  }
  int most_halvings() const { return options_.most_halvings; }
  Program& program() { return program_; }
  /// Null unless the graph is a decoder's.
  const Decoding* decoding() const { return options_.decoding; }
  /// How often the operator that is being planned runs.
  int layers() const { return repeats_; }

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
    return chooser_.choose({question_name(), aspect}, weight(), std::move(options), unlisted);
  }
  /// Whether the user's plan has a choice for the operator of that name.
  bool is_pinned(const std::string& name) const;
  /// Whether it has this choice for the operator that is being planned.
  bool is_pinned(Aspect aspect) const;
  /// Null unless this operator is a product that could run in FP8.
  const ProductScales* calibration() const;
  const std::vector<RatedGrid>& grids(const GemmProblem& problem) {
    return (options_.shortlists ? *options_.shortlists : own_shortlists_)
        .find(problem, target(), scratch_bytes_);
  }

  Source constant(std::string name, const std::vector<Tensor>& layers, DType dtype) const;
  Source as_fp8(const Source& constant, const Scales& scales) const;
  /// A convolution's weights, as MergedGroups describes.
  static Source with_merged_groups(const Source& weights, MergedGroups groups);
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
  /// For a constant that has no place yet. Each tile of the layout stores a share of its cell, and
  /// gets the rest. Gives the value with the rest, and then that with the shares.
  std::array<ValueId, 2> place_around_own_shares(const Source& constant, const Layout& layout);
  /// Always a Move, into a value that exists.
  void convert(const Source& source, ValueId to);
  void compute(Compute compute);

  /// By how much the fullest would be past its fair load, if so many tiles each took these bytes.
  std::int64_t overload(std::int64_t tiles, std::int64_t bytes) const;
  /// The tiles with the most room, in whole pairs.
  std::vector<Tile> roomiest_tiles(std::int64_t count) const {
    return balancer_.emptiest_pairs(count);
  }
  /// Stores a constant on the owners of `layout` themselves.
  ValueId keep(const Source& constant, const Layout& layout, bool is_state = false);
  /// For the operator that is being planned.
  void note_resident(std::vector<ValueId> values) {
    residents_[name_] = {std::move(values), repeats_};
  }
  /// What its twin in the step noted, if this is the prompt's program.
  const Resident* resident() const;
  /// Operators from here on are those of the prompt's program.
  void start_prompt();

  /// Emits the Move gathered so far.
  void flush();
  /// Exchange moves runs of words, so a transposing view first goes through the pack kernel.
  ViewPtr contiguous_view(const Source& source);

  Program finish() &&;

 private:
  std::string question_name() const { return program_.prompt ? name_ + kPromptSuffix : name_; }
  /// How much a choice counts in the search.
  int weight() const {
    return program_.prompt ? std::max(1, repeats_ / kStepsForEachChunk) : repeats_;
  }
  void add_weight(const Source& constant, Layout layout, std::vector<Weight::Home> homes);
  ValueId readable(ValueId value);
  ViewPtr transpose_by_kernel(const Source& source, const Index3& shape);

  const Options& options_;
  Program program_;
  std::int64_t mean_bytes_;
  std::int64_t convolutions_;
  std::int64_t scratch_bytes_;
  Chooser chooser_;
  GridShortlists own_shortlists_;
  WeightBalancer balancer_;
  graph::Origin origin_;
  std::string name_;
  int repeats_ = 1;
  Move pending_;
  std::map<std::string, Resident> residents_;
};

}  // namespace tw::ipu::mid
