#pragma once

#include <tilewright/runtime.h>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "support/strided.h"
#include "targets/cpu/packing.h"
#include "tiled/lower.h"

namespace tw::cpu {

/// How a convolution uses a weight.
struct FilterUse {
  kernels::FilterShape shape;
  bool winograd_takes_it;
  bool operator==(const FilterUse&) const = default;
};

/// A model's weights, which the programs for all its input shapes share. A weight that has been
/// packed leaves memory, unless something reads it as it was, or it could not be had back exactly:
/// from its packed form, or from its file. The programs must not outlive this.
class Weights {
 public:
  using Shared = std::shared_ptr<const Packed>;

  explicit Weights(NamedTensors weights, formats::Quantizer quantizer = {});

  /// It refers to this object.
  tiled::WeightSource source();

  /// Turns the graph's constant matrices into weights, so that it can be kept without them. Those
  /// that are not here yet are added only if `may_add`, since a weight is never freed.
  void adopt_matrices(graph::Graph& graph, bool may_add);

  Tensor plain(const std::string& name);
  /// One of a program's weights, by which it multiplies rows of `inner` values. A new one is empty
  /// until `pack`. A constant that has no name is found again by its contents, for as long as some
  /// program holds it.
  Shared packed(const tiled::Program& program, tiled::WeightId id, std::int64_t inner,
                const std::optional<FilterUse>& filters = {});

  /// Fills the new matrices, on all of the runtime's threads. A weight that gets a new one
  /// loses the packed slices that no program holds any more.
  void pack(Runtime& runtime);

  /// Of the weights that have names.
  std::vector<Shared> all_packed() const;

  /// How often a matrix has been packed.
  int packings() const { return packings_; }

 private:
  /// A matrix in a weight, or the codes of one.
  struct Form {
    Strided matrix;
    std::optional<graph::QuantizedMatMul> quantized = {};
    std::int64_t inner = 0;
    std::optional<FilterUse> filters = {};
    formats::Role role = {};
    std::string name = {};             // As in formats::Source.
    std::string others = {};           // Tells its scales and zero points from any others.
    std::vector<Tensor> pending = {};  // Those, until it is filled.
    std::shared_ptr<Packed> packed = {};

    std::string key() const;
    /// Whether it is an IntegerMatMul's or an IntegerConv's.
    bool has_bytes() const { return !quantized && !others.empty(); }
    /// Whether the weight can be had back from it, to the bit.
    bool holds_all(const TensorType& type) const;
  };
  struct Weight {
    TensorType type;
    std::optional<Tensor> plain;
    bool read_plain = false;
    std::vector<Form> forms = {};
    std::size_t filled_forms = 0;
  };

  static const Tensor& restored(Weight& weight);
  static formats::Source source_of(const Weight& weight, const Form& form);
  std::shared_ptr<Packed> make_packed(const Weight& weight, const Form& form,
                                      std::pmr::memory_resource* memory) const;
  void fill_forms(Weight& weight) const;
  Tensor contents_of(const tiled::Buffer& buffer);
  Shared add_form(Weight& weight, Form form, std::pmr::memory_resource* memory);

  /// Small weights share huge pages. They are never freed, unlike packed slices and constants.
  std::pmr::monotonic_buffer_resource pool_;
  std::map<std::string, Weight> weights_;
  std::map<std::string, std::weak_ptr<const Packed>> constants_;
  std::vector<Weight> new_constants_;
  formats::Quantizer quantizer_;
  int packings_ = 0;
};

}  // namespace tw::cpu
