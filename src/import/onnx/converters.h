#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/decompose.h"
#include "import/onnx/node_view.h"

namespace tw::onnx {

using graph::Builder;
using graph::scaled;
using Results = std::vector<ValueId>;

/// Spells one ONNX operator in the graph's own.
using Converter = std::function<Results(Builder&, const NodeView&)>;
using Converters = std::map<std::string, Converter>;

/// `name` is as `operator_of` gives it.
const Converter& converter_of(const std::string& name);

/// That of a convolution.
graph::Patches read_window(const NodeView& node, const Dims& input, const Shape& weights);

void add_pointwise_converters(Converters& table);
void add_shape_converters(Converters& table);
void add_axis_converters(Converters& table);
void add_product_converters(Converters& table);
void add_attention_converters(Converters& table);
void add_contrib_converters(Converters& table);
void add_contrib_attention_converters(Converters& table);
void add_quantized_converters(Converters& table);
void add_qoperator_converters(Converters& table);
void add_packing_converters(Converters& table);
void add_expert_converters(Converters& table);
void add_einsum_converter(Converters& table);
void add_activation_converters(Converters& table);
void add_norm_converters(Converters& table);
void add_loss_converters(Converters& table);
void add_layout_converters(Converters& table);
void add_window_converters(Converters& table);
void add_recurrent_converters(Converters& table);
void add_sampling_converters(Converters& table);
void add_signal_converters(Converters& table);
void add_host_converters(Converters& table);
void add_resize_converter(Converters& table);

}  // namespace tw::onnx
