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

void add_pointwise_converters(Converters& table);
void add_shape_converters(Converters& table);
void add_axis_converters(Converters& table);
void add_product_converters(Converters& table);
void add_attention_converters(Converters& table);
void add_contrib_converters(Converters& table);
void add_contrib_attention_converters(Converters& table);
void add_quantized_converters(Converters& table);
void add_resize_converter(Converters& table);

}  // namespace tw::onnx
