// What ONNX's operator schemas allow. The checker of libonnx 1.12 stops at opset 17.

#include "import/onnx/schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <sstream>

#include "import/onnx/limits.h"
#include "support/error.h"
#include "support/function.h"

namespace tw::onnx {
namespace {

using Attribute = proto::AttributeProto;

/// Each holds from opset `since` until the operator's next row.
///
/// An input is a class of types from kTypeClasses. Inputs of one word have one type, so a digit
/// sets one apart. `?` makes it optional, and `...` repeats it. The classes are those of the newest
/// opset, since a type that came later means the same in an earlier one.
///
/// An attribute is NAME:TYPE, with `!` if it is required. A leading `+` keeps those of the earlier
/// row.
struct Row {
  std::string_view operators;
  int since;
  std::string_view inputs;
  std::string_view attributes = {};
  std::int64_t most_outputs = 1;
};

const std::vector<Row> kRows{
    {"Abs", 11, "number"},
    {"Neg Relu", 11, "signed"},
    {"Reciprocal", 11, "float"},
    {"Gelu", 20, "float", "approximate:STRING"},
    {"Add Sub Mul Div Greater Less", 11, "number number"},
    {"GreaterOrEqual LessOrEqual", 12, "number number"},
    {"Mod", 11, "number number", "fmod:INT"},
    {"Pow", 11, "large number"},
    {"Max Min", 11, "number..."},
    {"Sum", 11, "float..."},
    {"Clip", 11, "number number? number?"},
    {"Not", 11, "bool"},
    {"And Or Xor", 11, "bool bool"},
    {"Equal", 11, "any any"},
    {"Where", 11, "bool any any"},
    {"Identity", 11, "any"},
    {"Cast", 11, "any", "to:INT!"},
    {"Cast", 19, "any", "+ saturate:INT"},
    {"Cast", 24, "any", "+ round_mode:STRING"},
    {"CastLike", 15, "any any2"},
    {"CastLike", 19, "any any2", "saturate:INT"},
    {"CastLike", 24, "any any2", "+ round_mode:STRING"},
    {"Dropout", 11, "float", "ratio:FLOAT", 2},
    {"Dropout", 12, "float float2? bool?", "seed:INT", 2},

    {"MatMul", 11, "large large"},
    {"Gemm", 11, "large large large?", "alpha:FLOAT beta:FLOAT transA:INT transB:INT"},
    {"Conv", 11, "float float float?",
     "auto_pad:STRING dilations:INTS group:INT kernel_shape:INTS pads:INTS strides:INTS"},
    {"Attention", 23, "float float float2 any? float? float2?",
     "is_causal:INT kv_num_heads:INT q_num_heads:INT qk_matmul_output_mode:INT scale:FLOAT "
     "softcap:FLOAT softmax_precision:INT",
     4},
    {"Attention", 24, "float float float2 any? float? float2? int64?", "+", 4},
    {"Attention", 25, "float float float2 any? float? float2? int64?",
     "+ left_window_size:INT right_window_size:INT", 4},
    {"RotaryEmbedding", 23, "float float float int64?",
     "interleaved:INT num_heads:INT rotary_embedding_dim:INT"},
    {"Resize", 11, "any float? float32? int64?",
     "coordinate_transformation_mode:STRING cubic_coeff_a:FLOAT exclude_outside:INT "
     "extrapolation_value:FLOAT mode:STRING nearest_mode:STRING"},
    {"Resize", 18, "any float? float32? int64?",
     "+ antialias:INT axes:INTS keep_aspect_ratio_policy:STRING"},

    {"ReduceL2 ReduceMean ReduceSum", 11, "large", "axes:INTS keepdims:INT"},
    {"ReduceSum", 13, "large int64?", "keepdims:INT noop_with_empty_axes:INT"},
    {"ReduceL2 ReduceMean", 18, "large int64?", "keepdims:INT noop_with_empty_axes:INT"},
    {"ReduceMax", 11, "any", "axes:INTS keepdims:INT"},
    {"ReduceMax", 18, "any int64?", "keepdims:INT noop_with_empty_axes:INT"},
    {"CumSum", 11, "large index", "exclusive:INT reverse:INT"},
    {"Softmax", 11, "float", "axis:INT"},
    // Standard from 17, but ONNX Runtime's optimiser has always written it.
    {"LayerNormalization", 11, "float float float?", "axis:INT epsilon:FLOAT stash_type:INT", 3},
    {"RMSNormalization", 23, "float float2", "axis:INT epsilon:FLOAT stash_type:INT"},

    {"ScatterND", 11, "any index any"},
    {"ScatterND", 16, "any index any", "reduction:STRING"},
    {"TensorScatter", 24, "any any int64?", "axis:INT mode:STRING"},
    {"If", 11, "bool", "then_branch:GRAPH! else_branch:GRAPH!", kLongestList},

    {"QuantizeLinear", 11, "number number2 byte?"},
    {"QuantizeLinear", 13, "number number2 byte?", "axis:INT"},
    {"QuantizeLinear", 19, "number number2 byte?", "+ saturate:INT"},
    {"QuantizeLinear", 21, "number number2 byte?", "+ block_size:INT output_dtype:INT"},
    {"QuantizeLinear", 23, "number number2 byte?", "+ precision:INT"},
    {"DequantizeLinear", 11, "code float code?"},
    {"DequantizeLinear", 13, "code float code?", "axis:INT"},
    {"DequantizeLinear", 21, "code float code?", "+ block_size:INT"},
    {"DequantizeLinear", 23, "code float code?", "+ output_dtype:INT"},
    {"DynamicQuantizeLinear", 11, "float32", "", 3},
    {"MatMulInteger", 11, "byte byte2 byte? byte2?"},
    {"QLinearMatMul", 11, "byte float byte byte2 float byte2 float byte3"},
    {"ConvInteger", 11, "byte byte2 byte? byte2?",
     "auto_pad:STRING dilations:INTS group:INT kernel_shape:INTS pads:INTS strides:INTS"},

    // ONNX Runtime's own, which have one version each.
    {"SimplifiedLayerNormalization", 11, "float float2", "axis:INT epsilon:FLOAT stash_type:INT",
     2},
    {"com.microsoft.SkipLayerNormalization", 0, "float float float float? float?", "epsilon:FLOAT",
     4},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 0, "float float float float?",
     "epsilon:FLOAT", 4},
    {"com.microsoft.EmbedLayerNormalization", 0,
     "index index? float float float? float float index? index?",
     "epsilon:FLOAT mask_index_type:INT", 3},
    {"com.microsoft.FusedMatMul", 0, "float float",
     "alpha:FLOAT transA:INT transB:INT transBatchA:INT transBatchB:INT"},
    {"com.microsoft.DynamicQuantizeMatMul", 0, "float32 byte float32 byte? float32?"},
    {"com.microsoft.MatMulIntegerToFloat", 0, "byte byte2 float float byte? byte2? float?"},
    {"com.microsoft.MatMulBnb4", 0, "float uint8 float",
     "K:INT! N:INT! block_size:INT! quant_type:INT! training_mode:INT transB:INT"},
    {"com.microsoft.Attention", 0, "float float float? index? float? float? index?",
     "num_heads:INT! do_rotary:INT mask_filter_value:FLOAT past_present_share_buffer:INT "
     "qkv_hidden_sizes:INTS rotary_embedding_dim:INT scale:FLOAT unidirectional:INT",
     2},
    {"com.microsoft.QAttention", 0, "byte byte2 float float float index? byte? byte2? float?",
     "num_heads:INT! do_rotary:INT mask_filter_value:FLOAT past_present_share_buffer:INT "
     "scale:FLOAT unidirectional:INT",
     2},
    {"com.microsoft.Gelu", 0, "float"},
    {"com.microsoft.BiasGelu", 0, "float float"},
    {"com.microsoft.FastGelu", 0, "float float?"},
    {"com.microsoft.QuickGelu", 0, "float", "alpha:FLOAT"},
    {"com.microsoft.MatMulNBits", 0, "float uint8 float any? index? float?",
     "K:INT! N:INT! bits:INT block_size:INT! accuracy_level:INT weight_prepacked:INT"},
    {"com.microsoft.GatherBlockQuantized", 0, "uint8 index float uint8?",
     "bits:INT block_size:INT gather_axis:INT quantize_axis:INT"},
    {"com.microsoft.RotaryEmbedding", 0, "float int64 float float",
     "interleaved:INT is_packed_batching:INT num_heads:INT rotary_embedding_dim:INT scale:FLOAT"},
    {"com.microsoft.MultiHeadAttention", 0,
     "float float? float? float? index? float? float? float? index? index?",
     "num_heads:INT! mask_filter_value:FLOAT scale:FLOAT unidirectional:INT", 4},
    {"com.microsoft.GroupQueryAttention", 0,
     "float float? float? float? float? index index float? float? int64? float? float? any? any? "
     "float? float? index?",
     "num_heads:INT! kv_num_heads:INT! scale:FLOAT softcap:FLOAT local_window_size:INT causal:INT "
     "do_rotary:INT rotary_interleaved:INT smooth_softmax:INT qk_output:INT qk_norm_epsilon:FLOAT "
     "k_quant_type:STRING v_quant_type:STRING kv_cache_bit_width:INT sliding_window_cache:INT "
     "q_norm_epsilon:FLOAT k_norm_epsilon:FLOAT",
     4},

    {"Constant", 11, "", "sparse_value:SPARSE_TENSOR value:TENSOR"},
    {"Constant", 12, "",
     "+ value_float:FLOAT value_floats:FLOATS value_int:INT value_ints:INTS value_string:STRING "
     "value_strings:STRINGS"},
    {"ConstantOfShape", 11, "int64", "value:TENSOR"},
    {"Range", 11, "large large large"},
    {"Shape", 11, "any"},
    {"Shape", 15, "any", "end:INT start:INT"},
    {"Reshape Expand Tile", 11, "any int64"},
    {"Reshape", 14, "any int64", "allowzero:INT"},
    {"Flatten", 11, "any", "axis:INT"},
    {"Squeeze", 11, "any", "axes:INTS"},
    {"Squeeze", 13, "any int64?"},
    {"Unsqueeze", 11, "any", "axes:INTS!"},
    {"Unsqueeze", 13, "any int64"},
    {"Transpose", 11, "any", "perm:INTS"},
    {"Slice", 11, "any index index index? index?"},
    {"Split", 11, "any", "axis:INT split:INTS", kLongestList},
    {"Split", 13, "any int64?", "axis:INT", kLongestList},
    {"Split", 18, "any int64?", "+ num_outputs:INT", kLongestList},
    {"Concat", 11, "any...", "axis:INT!"},
    {"Trilu", 14, "any int64?", "upper:INT"},
    {"Gather GatherElements", 11, "any index", "axis:INT"},
    {"GatherND", 11, "any index"},
    {"GatherND", 12, "any index", "batch_dims:INT"},
};

const auto kTypeClasses = [] {
  using enum DType;
  return std::map<std::string, std::vector<DType>>{
      {"any", {kF16, kBF16, kF32, kF64, kI8, kU8, kI32, kI64, kBool}},
      {"number", {kF16, kBF16, kF32, kF64, kI8, kU8, kI32, kI64}},
      {"signed", {kF16, kBF16, kF32, kF64, kI8, kI32, kI64}},
      {"large", {kF16, kBF16, kF32, kF64, kI32, kI64}},
      {"float", {kF16, kBF16, kF32, kF64}},
      {"index", {kI32, kI64}},
      {"float32", {kF32}},
      {"int64", {kI64}},
      {"byte", {kI8, kU8}},
      {"code", {kI8, kU8, kI32}},
      {"uint8", {kU8}},
      {"bool", {kBool}},
  };
}();

struct Schema {
  struct Input {
    std::string word;
    const std::vector<DType>* types;
    bool optional;
  };
  struct AttributeForm {
    Attribute::AttributeType type = Attribute::UNDEFINED;
    bool required = false;
  };
  std::vector<Input> inputs;
  bool repeats = false;
  std::map<std::string, AttributeForm> attributes;
  std::int64_t most_outputs = 1;
};

std::vector<std::string> words_of(std::string_view text) {
  std::istringstream in{std::string(text)};
  return {std::istream_iterator<std::string>(in), {}};
}

Schema parse_row(const Row& row, const Schema* earlier) {
  Schema schema{{}, row.inputs.ends_with("..."), {}, row.most_outputs};
  for (const std::string& text : words_of(row.inputs)) {
    const std::string word = text.substr(0, text.find_first_of("?."));
    const std::string name = kTypeClasses.contains(word) ? word : word.substr(0, word.size() - 1);
    schema.inputs.push_back({word, &kTypeClasses.at(name), text.ends_with('?')});
  }
  for (const std::string& text : words_of(row.attributes)) {
    if (text == "+") {
      schema.attributes = earlier->attributes;
      continue;
    }
    const std::size_t type = text.find(':') + 1;
    Schema::AttributeForm& form = schema.attributes[text.substr(0, type - 1)];
    Attribute::AttributeType_Parse(text.substr(type, text.find('!') - type), &form.type);
    form.required = text.ends_with('!');
  }
  return schema;
}

const Schema& schema_of(const SourceNode& node) {
  static const auto table = [] {
    std::map<std::string, std::map<std::int64_t, Schema>> all;
    for (const Row& row : kRows) {
      for (const std::string& name : words_of(row.operators)) {
        auto& versions = all[name];
        versions.emplace(row.since,
                         parse_row(row, versions.empty() ? nullptr : &versions.rbegin()->second));
      }
    }
    for (const FunctionTraits& function : kFunctionTraits) {
      if (!function.onnx.empty())
        all[std::string(function.onnx)].emplace(11,
                                                parse_row({function.onnx, 11, "float"}, nullptr));
    }
    return all;
  }();
  const auto& versions = table.at(operator_of(node.proto));
  const auto later = versions.upper_bound(node.opset);
  require(later != versions.begin(), "the operator is in opsets from {} on, but the model uses {}",
          versions.begin()->first, node.opset);
  return std::prev(later)->second;
}

void check_attributes(const SourceNode& node, const Schema& schema) {
  std::set<std::string> seen;
  for (const Attribute& attribute : node.proto.attribute()) {
    const std::string& name = attribute.name();
    if (name.starts_with("__")) continue;  // ONNX leaves such names to tools.
    const auto form = schema.attributes.find(name);
    if (form == schema.attributes.end()) {
      std::vector<std::string> known;
      known.reserve(schema.attributes.size());
      for (const auto& entry : schema.attributes) known.push_back(entry.first);
      fail("it has no attribute '{}' in opset {}; its attributes there are [{}]", name, node.opset,
           fmt::join(known, ", "));
    }
    require(attribute.type() == form->second.type, "attribute '{}' is {}, but must be {}", name,
            Attribute::AttributeType_Name(attribute.type()),
            Attribute::AttributeType_Name(form->second.type));
    require(attribute.ref_attr_name().empty(),
            "attribute '{}' refers to another, but the node is in no function", name);
    require(seen.insert(name).second, "attribute '{}' is given twice", name);
  }
  for (const auto& [name, form] : schema.attributes)
    require(!form.required || seen.contains(name), "attribute '{}' is missing", name);
}

}  // namespace

void check_form(const SourceNode& node) {
  const Schema& schema = schema_of(node);
  const proto::NodeProto& proto = node.proto;
  require(proto.input_size() <= kLongestList && proto.output_size() <= kLongestList,
          "it is past the limit of {} inputs or outputs", kLongestList);
  const int declared = static_cast<int>(schema.inputs.size());
  require(schema.repeats || proto.input_size() <= declared,
          "it has {} inputs, but takes at most {} in opset {}", proto.input_size(), declared,
          node.opset);
  for (int i = 0; i < std::max(declared, proto.input_size()); ++i) {
    require(schema.inputs[std::min(i, declared - 1)].optional ||
                (i < proto.input_size() && !proto.input(i).empty()),
            "input {} is missing", i);
  }
  require(proto.output_size() >= 1 && proto.output_size() <= schema.most_outputs,
          "it has {} outputs, but gives from 1 to {}", proto.output_size(), schema.most_outputs);
  check_attributes(node, schema);
}

void check_types(const SourceNode& node, std::span<const std::optional<DType>> inputs) {
  const Schema& schema = schema_of(node);
  const auto form_of = [&](std::size_t i) -> const Schema::Input& {
    return schema.inputs[std::min(i, schema.inputs.size() - 1)];
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const std::vector<DType>& allowed = *form_of(i).types;
    if (std::ranges::count(allowed, *inputs[i]) == 0) {
      std::vector<std::string_view> names(allowed.size());
      std::ranges::transform(allowed, names.begin(), [](DType dtype) { return name_of(dtype); });
      fail("input {} is {}, but must be {}{}", i, name_of(*inputs[i]),
           names.size() > 1 ? "one of " : "", fmt::join(names, ", "));
    }
    std::size_t first = 0;
    while (!inputs[first] || form_of(first).word != form_of(i).word) ++first;
    require(inputs[first] == inputs[i], "inputs {} and {} are {} and {}, which do not mix", first,
            i, name_of(*inputs[first]), name_of(*inputs[i]));
  }
}

}  // namespace tw::onnx
