#pragma once

#include <map>
#include <string_view>

#include "graph/graph.h"
#include "targets/cpu/program.h"
#include "targets/cpu/tiling.h"
#include "targets/cpu/weights.h"

namespace tw::cpu {

/// Builds a program: adds buffers and tasks, and the copies that a kernel's operands need.
class Emitter {
 public:
  Emitter(Weights& weights, int threads) : weights_(weights), tiling_(threads) {}

  const Tiling& tiling() const { return tiling_; }
  DType dtype(const View& view) const { return program_.buffers[view.buffer].dtype; }
  /// The node that the tasks added from now on came from.
  void set_origin(const graph::Origin& origin) { origin_ = origin; }
  const graph::Origin& origin() const { return origin_; }

  View input(int index, const TensorType& type);
  View weight(const std::string& name, const TensorType& type);
  View constant(const Tensor& tensor);
  /// `order` lists the axes from the outermost in memory; by default they are in order.
  View temporary(const TensorType& type, const Shape& order = {});

  bool is_constant(const View& view) const;
  /// For a constant.
  Tensor read(const View& view);
  /// All of the view's buffer, if that is a constant which is left in its file.
  std::optional<Tensor> in_file(const View& view);
  const kernels::PackedMatrix* pack(const View& matrix);

  /// The task's name is only its kernel's so far.
  void add(Task task);
  /// Calls `add_tile(tiles)` with the views' parts in each tile. They have one shape, and a tile
  /// has at least two axes. With `whole_rows`, its last is theirs.
  void for_each_tile(const std::vector<View>& views, bool whole_rows,
                     const std::function<void(const std::vector<View>&)>& add_tile) const;
  void copy(const View& from, const View& to);

  // These return the view itself if it will do, and otherwise a copy, which they make only once.
  View as(DType dtype, const View& view);
  View as_dense(DType dtype, const View& view);
  View with_dense_rows(const View& view);
  View through(const View& view, const Strided& op);
  View reshaped(const View& view, const Shape& shape) { return through(view, dense(shape)); }

  void name(const std::string& name, const View& view);
  void output(const std::string& name, const TensorType& type, const View& view);
  Program finish() &&;

 private:
  struct Copy {
    View from;
    View to;
  };

  View add_buffer(Buffer buffer, const Shape& shape);
  View dense_copy(DType dtype, const View& view);
  Tensor contents(BufferId buffer);

  Weights& weights_;
  Tiling tiling_;
  graph::Origin origin_;
  Program program_;
  std::map<BufferId, std::string> weight_names_;
  std::multimap<std::size_t, BufferId> constants_by_hash_;
  std::map<BufferId, std::vector<Copy>> copies_;
};

}  // namespace tw::cpu
