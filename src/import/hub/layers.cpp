#include "import/hub/layers.h"

#include "graph/term.h"
#include "support/error.h"

namespace tw::hub {

using graph::ValueId;

namespace {

void require_shape(const std::string& name, const Tensor& weight, const Shape& shape) {
  require(weight.shape() == shape, "the weight '{}' is {}, but the configuration needs {}", name,
          to_string(weight.shape()), to_string(shape));
}

std::string name_of_part(const std::string& name, std::optional<RowRange> rows) {
  return rows ? fmt::format("{}[{}:]", name, rows->first) : name;
}

}  // namespace

Tensor read_weight(const WeightReader& reader, const std::string& name, const Shape& shape) {
  Tensor weight = reader.read(name, shape);
  require_shape(name, weight, shape);
  return weight;
}

Fetch fetch_into(Inventory& inventory, NamedTensors& matrices, const WeightReader& reader) {
  return [&](const std::string& name, const Shape& shape, std::optional<RowRange> rows) {
    const Tensor weight = rows ? reader.read_rows(name, *rows) : reader.read(name, shape);
    if (shape.size() == 1) {
      if (weight.count() != shape[0]) require_shape(name, weight, shape);
      inventory.vectors[name] = weight.part(0, weight.count()).cast(DType::kF32);
    } else {
      require_shape(name, weight, shape);
      inventory.matrices[name_of_part(name, rows)] = weight.type();
      matrices[name_of_part(name, rows)] = weight;
    }
  };
}

void LayerBuilder::enter(std::string_view module, const char* kind) {
  b_.set_origin({prefix_ + std::string(module), kind});
}

ValueId LayerBuilder::matrix(std::string_view module, const Shape& shape) {
  return parameter(std::string(module) + ".weight", shape);
}

ValueId LayerBuilder::parameter(std::string_view own_name, const Shape& shape,
                                std::optional<RowRange> rows) {
  const std::string whole = prefix_ + std::string(own_name);
  const std::string name = name_of_part(whole, rows);
  if (!matrices_.contains(name)) {
    if (fetch_) fetch_(whole, shape, rows);
    matrices_[name] = b_.cast(b_.input(name, inventory_.matrices.at(name)), DType::kF32);
  }
  return matrices_[name];
}

Tensor LayerBuilder::vector(std::string_view module, const char* suffix, std::int64_t size) const {
  const std::string name = prefix_ + std::string(module) + suffix;
  if (fetch_) fetch_(name, {size}, {});
  return inventory_.vectors.at(name);
}

ValueId LayerBuilder::rows_of(ValueId x, ValueId indices) {
  return b_.add(graph::Gather{graph::Gather::Form::kSlices, 0}, {x, indices});
}

ValueId LayerBuilder::lookup(std::string_view module, const Shape& table, ValueId indices) {
  enter(module, "Embedding");
  const std::int64_t most = kMaxElements / table[1];
  if (table[0] <= most) return rows_of(matrix(module, table), indices);
  // Each part of a larger table gives a row, and the last part that an index reaches counts.
  const graph::Term index(b_, indices);
  std::optional<ValueId> found;
  for (std::int64_t first = 0; first < table[0]; first += most) {
    const RowRange part{first, std::min(most, table[0] - first)};
    const ValueId rows =
        rows_of(parameter(std::string(module) + ".weight", {part.count, table[1]}, part),
                (index - static_cast<double>(first)).clamp(0, static_cast<double>(part.count - 1)));
    found = found ? (index >= static_cast<double>(first)).widened(1).choose(rows, *found) : rows;
  }
  return found.value();
}

ValueId LayerBuilder::linear(std::string_view module, ValueId x, std::int64_t outputs,
                             bool has_bias, bool has_inputs_first) {
  enter(module, "Linear");
  const std::int64_t inputs = b_.shape(x).back();
  x = b_.matmul(x, has_inputs_first ? matrix(module, {inputs, outputs})
                                    : b_.swap_axes(matrix(module, {outputs, inputs}), 0, 1));
  return has_bias ? b_.apply(Function::kAdd, {x, b_.constant(vector(module, ".bias", outputs))})
                  : x;
}

std::array<ValueId, 2> LayerBuilder::halves(std::string_view module, ValueId x,
                                            std::int64_t outputs, bool has_bias) {
  enter(module, "Linear");
  const ValueId both = matrix(module, {2 * outputs, b_.shape(x).back()});
  const auto half = [&](std::int64_t first) {
    const ValueId y = b_.matmul(x, b_.swap_axes(b_.slice(both, 0, first, outputs), 0, 1));
    if (!has_bias) return y;
    const Tensor bias = vector(module, ".bias", 2 * outputs).part(first, outputs);
    return b_.apply(Function::kAdd, {y, b_.constant(bias)});
  };
  return {half(0), half(outputs)};
}

ValueId LayerBuilder::activated(Function activation, ValueId x) {
  return activation == Function::kMax ? b_.apply(activation, {x, b_.scalar(0, x)})
                                      : b_.apply(activation, {x});
}

ValueId LayerBuilder::normalized(std::string_view module, ValueId x, graph::Norm form,
                                 bool has_bias, float added_to_gain) {
  enter(module, "Norm");
  const std::int64_t size = b_.shape(x).back();
  Tensor gain = vector(module, ".weight", size);
  if (added_to_gain != 0) {
    gain = gain.part(0, size);
    for (float& each : gain.mutable_span<float>()) each += added_to_gain;
  }
  const Tensor bias = has_bias ? vector(module, ".bias", size) : Tensor(gain.type());
  return b_.add(form, {x, b_.constant(gain), b_.constant(bias)});
}

}  // namespace tw::hub
