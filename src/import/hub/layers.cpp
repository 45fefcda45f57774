#include "import/hub/layers.h"

#include "support/error.h"

namespace tw::hub {

using graph::ValueId;

Tensor read_weight(const WeightReader& reader, const std::string& name, const Shape& shape) {
  Tensor weight = reader.read(name, shape);
  require(weight.shape() == shape, "the weight '{}' is {}, but the configuration needs {}", name,
          to_string(weight.shape()), to_string(shape));
  return weight;
}

Fetch fetch_into(Inventory& inventory, NamedTensors& matrices, const WeightReader& reader) {
  return [&](const std::string& name, const Shape& shape) {
    const Tensor weight = read_weight(reader, name, shape);
    if (shape.size() == 1) {
      inventory.vectors[name] = weight.part(0, weight.count()).cast(DType::kF32);
    } else {
      inventory.matrices[name] = weight.type();
      matrices[name] = weight;
    }
  };
}

void LayerBuilder::enter(std::string_view module, const char* kind) {
  b_.set_origin({prefix_ + std::string(module), kind});
}

ValueId LayerBuilder::matrix(std::string_view module, const Shape& shape) {
  const std::string name = prefix_ + std::string(module) + ".weight";
  if (!matrices_.contains(name)) {
    if (fetch_) fetch_(name, shape);
    matrices_[name] = b_.cast(b_.input(name, inventory_.matrices.at(name)), DType::kF32);
  }
  return matrices_[name];
}

Tensor LayerBuilder::vector(std::string_view module, const char* suffix, std::int64_t size) const {
  const std::string name = prefix_ + std::string(module) + suffix;
  if (fetch_) fetch_(name, {size});
  return inventory_.vectors.at(name);
}

ValueId LayerBuilder::rows_of(ValueId x, ValueId indices) {
  return b_.add(graph::Gather{graph::Gather::Form::kSlices, 0}, {x, indices});
}

ValueId LayerBuilder::lookup(std::string_view module, const Shape& table, ValueId indices) {
  enter(module, "Embedding");
  return rows_of(matrix(module, table), indices);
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
