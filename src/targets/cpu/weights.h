#pragma once

#include <tilewright/runtime.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "support/strided.h"
#include "targets/cpu/kernels/dense.h"
#include "tiled/lower.h"

namespace tw::cpu {

/// A model's weights, which the programs for all its input shapes share. A weight that has been
/// packed whole is kept only in that form, unless something reads it as it was. The programs must
/// not outlive this.
class Weights {
 public:
  using Packed = std::shared_ptr<const kernels::PackedMatrix>;

  explicit Weights(NamedTensors weights);

  /// It refers to this object.
  tiled::WeightSource source();

  /// Turns the graph's constant matrices into weights, so that it can be kept without them. Those
  /// that are not here yet are added only if `may_add`, since a weight is never freed.
  void adopt_matrices(graph::Graph& graph, bool may_add);

  Tensor plain(const std::string& name);
  /// `matrix` has two axes. A new one is empty until `pack`.
  Packed packed(const std::string& name, const Strided& matrix);
  /// The same for a constant that has no name. It is found again by its contents, for as long as
  /// some program holds it.
  Packed packed(const Tensor& constant, const Strided& matrix);

  /// Fills the new matrices, on all of the runtime's threads.
  void pack(Runtime& runtime);

  /// How often a matrix has been packed.
  int packings() const { return packings_; }

 private:
  struct Form {
    Strided matrix;
    std::shared_ptr<kernels::PackedMatrix> packed;
  };
  struct Weight {
    TensorType type;
    std::optional<Tensor> plain;
    bool read_plain = false;
    std::vector<Form> forms = {};
    std::size_t filled_forms = 0;
  };
  using Digest = std::pair<std::uint64_t, std::uint64_t>;

  static const Tensor& restored(Weight& weight);
  static void fill_forms(Weight& weight);
  Packed add_form(Weight& weight, const Strided& matrix, std::pmr::memory_resource* memory);

  /// Small weights share huge pages. They are never freed, unlike packed constants.
  std::pmr::monotonic_buffer_resource pool_;
  std::map<std::string, Weight> weights_;
  std::map<std::tuple<Digest, DType, Shape, Shape, std::int64_t>,
           std::weak_ptr<const kernels::PackedMatrix>>
      constants_;
  std::vector<Weight> new_constants_;
  int packings_ = 0;
};

}  // namespace tw::cpu
