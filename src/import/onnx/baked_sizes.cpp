#include "import/onnx/baked_sizes.h"

#include <algorithm>
#include <optional>
#include <set>

#include "import/onnx/node_view.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

struct Symbol {
  std::string name;
  std::int64_t size;
  bool leads;  // It is an input's first axis, and so taken for the batch.
};

struct Reshaping {
  Shape from;
  Shape to;  // With at most a -1 left open.
};

std::vector<Symbol> symbols_of(const FailedImport& failure) {
  std::vector<Symbol> symbols;
  for (const graph::InputSpec& input : failure.inputs) {
    if (!input.dimensions || !failure.input_types.contains(input.name)) continue;
    const auto& dimensions = *input.dimensions;
    const Shape& shape = failure.input_types.at(input.name).shape;
    for (std::size_t axis = 0; axis < std::min(dimensions.size(), shape.size()); ++axis) {
      if (!dimensions[axis].symbol.empty() && shape[axis] > 0)
        symbols.push_back({dimensions[axis].symbol, shape[axis], axis == 0});
    }
  }
  return symbols;
}

std::optional<Reshaping> reshaping_of(const FailedImport& failure, const proto::NodeProto& node) {
  if (node.op_type() != "Reshape" || node.input_size() != 2) return {};
  const graph::Value* data = failure.find(node.input(0));
  const graph::Value* target = failure.find(node.input(1));
  if (!data || !target || !target->constant || target->type.count() > kMaxRank) return {};
  Reshaping found{data->type.shape, target->constant->to_shape()};
  for (std::size_t i = 0; i < std::min(found.from.size(), found.to.size()); ++i) {
    if (found.to[i] == 0) found.to[i] = found.from[i];
  }
  double count = 1;
  for (const std::int64_t extent : found.to) count *= extent == -1 ? 1 : extent > 0 ? extent : 0;
  if (found.from.empty() || found.to.empty() || data->type.count() == 0 || count == 0 ||
      count > kMaxElements || std::ranges::count(found.to, -1) > 1)
    return {};
  return found;
}

std::string advice(const Symbol& symbol, std::int64_t baked) {
  return fmt::format(
      "as if the model was exported with {0}={1} baked in, but '{0}' is {2}\n"
      "  help: use {0}={1}, or export it again with that axis dynamic",
      symbol.name, baked, symbol.size);
}

/// A -1 lets a Reshape swallow the batch without failing, so that a later node fails in its place.
std::string blame_earlier_reshape(const FailedImport& failure, const Symbol& batch) {
  const auto& failed = failure.nodes.back().proto;
  std::set<std::string> upstream(failed.input().begin(), failed.input().end());
  std::string note;
  for (auto i = std::ssize(failure.nodes) - 2; i >= 0; --i) {
    const proto::NodeProto& node = failure.nodes[i].proto;
    if (std::ranges::none_of(node.output(), [&](auto& name) { return upstream.contains(name); }))
      continue;
    upstream.insert(node.input().begin(), node.input().end());
    const auto found = reshaping_of(failure, node);
    if (!found || found->from[0] != batch.size || found->to[0] < 0 || found->to[0] >= batch.size ||
        std::ranges::count(found->to, -1) == 0)
      continue;
    note = fmt::format("\n  note: earlier, {} turns {} into {}, {}", to_string(origin_of(node)),
                       to_string(found->from), to_string(found->to), advice(batch, found->to[0]));
  }
  return note;
}

std::string blame_failed_reshape(const Reshaping& found, const std::vector<Symbol>& symbols) {
  std::string note =
      "\n  help: if the model was exported with a size baked in, use that size, or export it "
      "again with that axis dynamic";
  if (std::ranges::count(found.to, -1) > 0) return note;
  const std::int64_t from = element_count(found.from);
  const std::int64_t to = element_count(found.to);
  if (from == to) return {};
  // Several symbols may explain the count. The likeliest is the first whose value is in the shape.
  bool in_shape = false;
  for (auto symbol = symbols.rbegin(); symbol != symbols.rend(); ++symbol) {
    if (symbol->size * to % from != 0) continue;
    const std::int64_t baked = symbol->size * to / from;
    if (in_shape && std::ranges::count(found.to, baked) == 0) continue;
    in_shape = std::ranges::count(found.to, baked) > 0;
    note = "\n  note: that shape is " + advice(*symbol, baked);
  }
  return note;
}

}  // namespace

std::string explain_baked_size(const FailedImport& failure) {
  const std::vector<Symbol> symbols = symbols_of(failure);
  if (symbols.empty()) return {};
  const auto batch = std::ranges::find(symbols, true, &Symbol::leads);
  std::string note = batch == symbols.end() ? "" : blame_earlier_reshape(failure, *batch);
  const proto::NodeProto& node = failure.nodes.back().proto;
  const auto found = reshaping_of(failure, node);
  return note.empty() && found ? blame_failed_reshape(*found, symbols) : note;
}

}  // namespace tw::onnx
