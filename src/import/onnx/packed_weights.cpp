#include "import/onnx/packed_weights.h"

#include <fmt/format.h>

#include <bit>

#include "import/onnx/attributes.h"
#include "support/arithmetic.h"
#include "support/memory.h"
#include "support/strided.h"

namespace tw::onnx {
namespace {

/// A matrix of narrow integers, seen as rows along which its blocks lie.
struct CodedRows {
  std::string name;
  const NarrowTensor* codes;
  Tensor scales;
  const NarrowTensor* zeros;  // Null for zeros of 0.
  bool is_transposed;
  std::int64_t count;
  std::int64_t width;
  std::int64_t block;
  Shape scale_strides;  // From a row and a block to its scale and zero point.
  bool is_blocked;      // Otherwise all of a row's blocks have one scale.

  std::int64_t blocks() const { return ceil_div(width, block); }
};

/// uint8 [rows, bytes], with `at(row, column)` in as many bits as `type` has.
template <class At>
Tensor packed_rows(const NarrowType& type, std::int64_t rows, std::int64_t columns,
                   std::int64_t padded_columns, const At& at) {
  const std::int64_t bytes = ceil_div(padded_columns * type.bits, 8);
  require_memory(rows * bytes, "a weight");
  Tensor result({DType::kU8, {rows, bytes}});
  const std::span<std::uint8_t> out = result.mutable_span<std::uint8_t>();
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      const std::int64_t bit = column * type.bits;
      out[row * bytes + bit / 8] |= at(row, column) << (bit % 8);
    }
  }
  return result;
}

class PackedReader {
 public:
  PackedReader(CheckedModel& model, const NarrowTensors& weights)
      : model_(model), weights_(weights) {
    for (const graph::InputSpec& input : model.inputs) replaceable_.insert(input.name);
    for_each_node(model.nodes, [&](const SourceNode& node) {
      if (!node.proto.output(0).empty()) producers_[node.proto.output(0)] = &node.proto;
    });
  }

  void rewrite(proto::NodeProto& node) {
    const std::string name = operator_of(node);
    if (name == "MatMul" || name == "Gemm") rewrite_product(node);
    if (name == "Gather" || name == "com.microsoft.GatherBlockQuantized") rewrite_lookup(node);
  }

 private:
  static Attributes attributes_of(const proto::NodeProto& node) { return {node, kNewestOpset}; }
  static std::string input_of(const proto::NodeProto& node, int index) {
    return index < node.input_size() ? node.input(index) : "";
  }

  const proto::NodeProto* made_by(const std::string& tensor, const char* type) const {
    const auto found = producers_.find(tensor);
    return found != producers_.end() && found->second->op_type() == type ? found->second : nullptr;
  }
  const Tensor* fixed_weight(const std::string& name) const {
    const auto found = model_.weights.find(name);
    return found == model_.weights.end() || replaceable_.contains(name) ? nullptr : &found->second;
  }

  /// `names` are those of the codes, scales and zero points. `axis` and `block` are as in
  /// DequantizeLinear.
  std::optional<CodedRows> rows_of(const std::array<std::string, 3>& names, std::int64_t axis,
                                   std::int64_t block, bool is_transposed) const {
    const Tensor* scales = fixed_weight(names[1]);
    if (!weights_.contains(names[0]) || scales == nullptr || !is_float(scales->dtype()) ||
        (!names[2].empty() && !weights_.contains(names[2])))
      return {};
    const NarrowTensor& codes = weights_.at(names[0]);
    const NarrowTensor* zeros = names[2].empty() ? nullptr : &weights_.at(names[2]);
    if (codes.shape().size() != 2 || element_count(codes.shape()) == 0 || axis < -2 || axis > 1 ||
        (zeros != nullptr && (zeros->code() != codes.code() || zeros->shape() != scales->shape())))
      return {};
    constexpr std::int64_t kBlockOfWholeRows = 128;
    CodedRows rows{
        fmt::format("{} ({}, {}{})", names[0], names[1], names[2], is_transposed ? ", turned" : ""),
        &codes,
        *scales,
        zeros,
        is_transposed,
        codes.shape()[is_transposed ? 1 : 0],
        codes.shape()[is_transposed ? 0 : 1],
        block != 0 ? block : kBlockOfWholeRows,
        {0, 0},
        block != 0};
    const bool is_along_rows = (axis + 2) % 2 == (is_transposed ? 0 : 1);
    if (block == 0) {
      if (scales->count() == 1) return rows;
      rows.scale_strides = {1, 0};
      return !is_along_rows && scales->shape() == Shape{rows.count} ? std::optional(rows)
                                                                    : std::nullopt;
    }
    if (!is_along_rows || block < 16 || block > kMaxElements ||
        !std::has_single_bit(static_cast<std::uint64_t>(block)))
      return {};
    rows.scale_strides = is_transposed ? Shape{1, rows.count} : Shape{rows.blocks(), 1};
    const Shape wanted =
        is_transposed ? Shape{rows.blocks(), rows.count} : Shape{rows.count, rows.blocks()};
    return scales->shape() == wanted ? std::optional(rows) : std::nullopt;
  }

  /// The rows of a dequantised matrix, or else its columns.
  std::optional<CodedRows> rows_behind(const std::string& tensor, bool is_transposed) const {
    const proto::NodeProto* node = made_by(tensor, "Transpose");
    const bool turns =
        node != nullptr && attributes_of(*node).integers("perm", {1, 0}) == Shape{1, 0};
    node = made_by(turns ? node->input(0) : tensor, "DequantizeLinear");
    if (node == nullptr) return {};
    const Attributes given = attributes_of(*node);
    auto rows =
        rows_of({node->input(0), node->input(1), input_of(*node, 2)}, given.integer("axis", 1),
                given.integer("block_size", 0), is_transposed != turns);
    const std::int64_t asked = given.integer("output_dtype", 0);
    return rows && (asked == 0 || dtype_of(asked) == rows->scales.dtype()) ? rows : std::nullopt;
  }

  /// Adds its codes, scales and zero points to the model, once. Gives their names.
  std::array<std::string, 3> add_weights(const CodedRows& rows) {
    const NarrowType& type = rows.codes->type();
    // Without zero points the operators take the middle code, which is a signed type's 0.
    const bool needs_zeros = rows.zeros != nullptr || !type.is_signed;
    std::array<std::string, 3> names{rows.name + " codes", rows.name + " scales",
                                     needs_zeros ? rows.name + " zeros" : ""};
    if (model_.weights.contains(names[0])) return names;
    model_.weights[names[0]] = packed_rows(
        type, rows.count, rows.width, rows.blocks() * rows.block,
        [&](std::int64_t row, std::int64_t column) {
          return rows.codes->above_lowest(rows.is_transposed ? column * rows.count + row
                                                             : row * rows.width + column);
        });
    model_.weights[names[1]] =
        read_strided(rows.scales, {{rows.count, rows.blocks()}, rows.scale_strides});
    if (!needs_zeros) return names;
    model_.weights[names[2]] = packed_rows(
        type, rows.count, rows.blocks(), rows.blocks(), [&](std::int64_t row, std::int64_t block) {
          const std::int64_t place = row * rows.scale_strides[0] + block * rows.scale_strides[1];
          return rows.zeros != nullptr ? rows.zeros->above_lowest(place) : 0;
        });
    return names;
  }

  static void replace(proto::NodeProto& node, const char* type, const CodedRows& rows,
                      const std::vector<std::string>& inputs) {
    node.set_domain("com.microsoft");
    node.set_op_type(type);
    node.clear_input();
    for (const std::string& name : inputs) node.add_input(name);
    node.clear_attribute();
    set_attribute(node, "bits", rows.codes->type().bits);
    set_attribute(node, "block_size", rows.block);
  }

  void rewrite_product(proto::NodeProto& node) {
    const Attributes given = attributes_of(node);
    const auto rows = rows_behind(node.input(1), !given.flag("transB"));
    if (!rows || given.flag("transA") || given.real("alpha", 1) != 1 || given.real("beta", 1) != 1)
      return;
    // With quantised activations, such a product is better done in integers.
    if (!rows->is_blocked && made_by(node.input(0), "DequantizeLinear") != nullptr) return;
    const std::string bias = input_of(node, 2);
    const Tensor* row = fixed_weight(bias);
    if (!bias.empty() && (row == nullptr || row->shape() != Shape{rows->count})) return;
    const auto [codes, scales, zeros] = add_weights(*rows);
    replace(node, "MatMulNBits", *rows, {node.input(0), codes, scales, zeros, "", bias});
    set_attribute(node, "K", rows->width);
    set_attribute(node, "N", rows->count);
  }

  void rewrite_lookup(proto::NodeProto& node) {
    const Attributes given = attributes_of(node);
    const bool is_plain = node.op_type() == "Gather";
    const auto rows = is_plain ? rows_behind(node.input(0), false)
                               : rows_of({node.input(0), node.input(2), input_of(node, 3)},
                                         given.integer("quantize_axis", 1),
                                         given.integer("block_size", 128), false);
    const std::int64_t axis = given.integer(is_plain ? "axis" : "gather_axis", 0);
    if (!rows || (axis != 0 && axis != -2) || rows->width % rows->block != 0) return;
    const auto [codes, scales, zeros] = add_weights(*rows);
    replace(node, "GatherBlockQuantized", *rows, {codes, node.input(1), scales, zeros});
  }

  CheckedModel& model_;
  const NarrowTensors& weights_;
  std::set<std::string> replaceable_;  // A run may give these other values.
  std::map<std::string, const proto::NodeProto*> producers_;
};

}  // namespace

void read_weights_packed(CheckedModel& model, const NarrowTensors& weights) {
  PackedReader reader(model, weights);
  for_each_node(model.nodes, [&](SourceNode& node) { reader.rewrite(node.proto); });
}

}  // namespace tw::onnx
