#pragma once

#include <functional>

#include "graph/builder.h"
#include "io/row_range.h"

/// What decoders and encoders are both made of: PyTorch's modules, with their weights by name.
namespace tw::hub {

struct WeightReader {
  std::function<bool(const std::string& name)> has;
  /// The shape is what the configuration asks for.
  std::function<Tensor(const std::string& name, const Shape& shape)> read;
  /// Some rows of a table that is too large for one tensor.
  std::function<Tensor(const std::string& name, RowRange rows)> read_rows = {};
};

/// What a graph needs to know of the weights.
struct Inventory {
  std::map<std::string, TensorType> matrices;  // These are inputs of the graph.
  NamedTensors vectors;                        // In float32.
};

/// Called for each weight before a graph uses it.
/// With `rows`, it is a part of a table.
using Fetch =
    std::function<void(const std::string& name, const Shape& shape, std::optional<RowRange> rows)>;
/// One that reads the weight, checks its shape and takes stock of it.
Fetch fetch_into(Inventory& inventory, NamedTensors& matrices, const WeightReader& reader);

/// Throws Error unless the weight has the shape that the configuration asks for.
Tensor read_weight(const WeightReader& reader, const std::string& name, const Shape& shape);

/// A base for the builder of a model's graph. Only a model's first graph needs `fetch`.
class LayerBuilder {
 protected:
  using ValueId = graph::ValueId;

  LayerBuilder(const Inventory& inventory, Fetch fetch)
      : inventory_(inventory), fetch_(std::move(fetch)) {}

  // Modules are named from `prefix_` on.
  void enter(std::string_view module, const char* kind);
  ValueId matrix(std::string_view module, const Shape& shape);
  /// The same by its whole name.
  ValueId parameter(std::string_view own_name, const Shape& shape,
                    std::optional<RowRange> rows = {});
  /// A file may have it in any shape.
  Tensor vector(std::string_view module, const char* suffix, std::int64_t size) const;

  ValueId rows_of(ValueId x, ValueId indices);
  ValueId lookup(std::string_view module, const Shape& table, ValueId indices);
  /// The weight is [outputs, inputs], unless it has its inputs first.
  ValueId linear(std::string_view module, ValueId x, std::int64_t outputs, bool has_bias,
                 bool has_inputs_first = false);
  /// Both halves of a linear layer, as two products, so that each may have its own epilogue.
  std::array<ValueId, 2> halves(std::string_view module, ValueId x, std::int64_t outputs,
                                bool has_bias);
  /// kMax stands for ReLU.
  ValueId activated(Function activation, ValueId x);
  ValueId normalized(std::string_view module, ValueId x, graph::Norm form, bool has_bias,
                     float added_to_gain = 0);

  graph::Builder b_;
  std::string prefix_;

 private:
  const Inventory& inventory_;
  Fetch fetch_;
  std::map<std::string, ValueId> matrices_;
};

}  // namespace tw::hub
