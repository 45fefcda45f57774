#pragma once

#include <map>

#include "tiled/lower.h"

namespace tw::tiled {

/// Builds a program: adds buffers and operators, and the copies that their operands need.
class Emitter {
 public:
  Emitter(const WeightSource& weights, Repertoire repertoire)
      : weights_(weights), repertoire_(repertoire) {}

  bool has_full_repertoire() const { return repertoire_ == Repertoire::kFull; }

  DType dtype(const View& view) const { return program_.dtype(view); }
  /// The node that the operators added from now on came from.
  void set_origin(const graph::Origin& origin) { origin_ = origin; }

  View input(int index, const TensorType& type);
  View weight(const std::string& name);
  View constant(const Tensor& tensor);
  View cache(int layer, const CacheShape& shape);
  /// That of a layer, if `cache` has made it.
  std::optional<View> known_cache(int layer) const;
  void carry_state(int index, std::int64_t floats);
  /// `order` lists the axes from the outermost in memory; by default they are in order.
  View temporary(const TensorType& type, const Shape& order = {});

  bool is_constant(const View& view) const;
  /// For a constant.
  Tensor read(const View& view) const;
  WeightId pack(Weight weight) { return program_.weights.add(std::move(weight)); }

  void add(Work work, View out) {
    program_.operators.add({{std::move(work), std::move(out)}, origin_});
  }
  void copy(const View& from, const View& to);

  // These return the view itself if it will do, and otherwise a copy, which they make only once.
  View as(DType dtype, const View& view);
  View as_dense(DType dtype, const View& view);
  View with_dense_rows(const View& view);
  View through(const View& view, const Strided& op);
  View reshaped(const View& view, const Shape& shape);

  void name(const std::string& name, const View& view);
  void output(const std::string& name, const TensorType& type, const View& view);
  Program finish() &&;

 private:
  struct MadeCopy {
    View from;
    View to;
  };

  View add_buffer(Buffer buffer, const Shape& shape);
  View dense_copy(DType dtype, const View& view);

  const WeightSource& weights_;
  Repertoire repertoire_;
  graph::Origin origin_;
  Program program_;
  std::multimap<std::size_t, BufferId> constants_by_hash_;
  std::map<BufferId, std::vector<MadeCopy>> copies_;
  std::map<int, View> caches_;
};

/// Views of one shape, with their axes merged as far as an operator that is cut lightly can use.
std::vector<View> merge_axes(std::vector<View> views, bool whole_rows);

}  // namespace tw::tiled
