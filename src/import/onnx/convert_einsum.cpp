// Einsum, as transposes and products of two operands at a time.

#include <algorithm>

#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

/// A tensor, with a letter for each axis. Those of an ellipsis are the codes from 1 on.
struct Labelled {
  Term value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  Dim size(char label) const { return has(label) ? value.dims()[labels.find(label)] : 1; }
};

template <class Keeps>
std::string filtered(const std::string& labels, Keeps keeps) {
  std::string kept;
  for (const char label : labels) {
    if (keeps(label) && kept.find(label) == std::string::npos) kept += label;
  }
  return kept;
}
bool holds(const std::string& labels, char label) {
  return labels.find(label) != std::string::npos;
}

/// Ellipses line up at their last axes.
std::string spelled_out(std::string text, int ellipsis) {
  const std::size_t at = text.find("...");
  if (at != std::string::npos) text.erase(at, 3);
  require(std::ranges::all_of(text, [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }),
          "'{}' in its equation is not made of letters", text);
  for (int axis = 1; at != std::string::npos && axis <= ellipsis; ++axis)
    text.insert(at, 1, static_cast<char>(axis));
  return text;
}

/// With its axes in this order. A label that it has twice takes the diagonal, and one that it lacks
/// is an axis of 1.
Term arranged(Builder& b, const Labelled& x, const std::string& order) {
  const Dims sizes = x.value.dims();
  const Dims steps = graph::dense_steps(sizes);
  Dims shape;
  Dims strides;
  for (const char label : order) {
    shape.push_back(x.size(label));
    Dim& stride = strides.emplace_back(0);
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      if (x.labels[axis] != label) continue;
      require(sizes[axis] == shape.back(), "the axes called '{}' differ in size", label);
      stride = stride + steps[axis];
    }
  }
  return {b, b.strided(x.value, shape, strides)};
}

/// Sums over the labels that are not needed.
Labelled reduced(Builder& b, const Labelled& x, const std::string& needed) {
  const std::string kept = filtered(x.labels, [&](char c) { return holds(needed, c); });
  const std::string summed = filtered(x.labels, [&](char c) { return !holds(needed, c); });
  const Term all = arranged(b, x, kept + summed);
  const int rank = static_cast<int>(kept.size());
  return {summed.empty() ? all : all.merged_from(rank).sum().at(rank, 0), kept};
}

Labelled multiplied(Builder& b, Labelled x, Labelled y, const std::string& needed) {
  x = reduced(b, x, needed + y.labels);
  y = reduced(b, y, needed + x.labels);
  const std::string stack =
      filtered(x.labels, [&](char c) { return y.has(c) && holds(needed, c); });
  const std::string inner = filtered(x.labels, [&](char c) { return !holds(needed, c); });
  const std::string rows = filtered(x.labels, [&](char c) { return !y.has(c); });
  const std::string columns = filtered(y.labels, [&](char c) { return !x.has(c); });
  const std::string result = stack + rows + columns;
  if (inner.empty() || !is_float(x.value.dtype())) {
    const std::string all = result + inner;
    return reduced(b, {arranged(b, x, all) * arranged(b, y, all), all}, result);
  }
  const auto sizes = [&](const std::string& labels) {
    Dims shape;
    for (const char c : labels) shape.push_back(graph::broadcast_dims({x.size(c)}, {y.size(c)})[0]);
    return shape;
  };
  const auto matrices = [&](const Labelled& z, const std::string& down, const std::string& across) {
    Dims shape = sizes(stack);
    shape.insert(shape.end(), {graph::product(sizes(down)), graph::product(sizes(across))});
    return arranged(b, z, stack + down + across)
        .expand(sizes(stack + down + across))
        .reshape(shape);
  };
  return {matrices(x, rows, inner).matmul(matrices(y, inner, columns)).reshape(sizes(result)),
          result};
}

Results einsum(Builder& b, const NodeView& node) {
  std::string equation = node.attribute("equation")->s();
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow) + ',';
  require(std::ranges::count(left, ',') == node.input_count(), "its equation is not for {} inputs",
          node.input_count());
  std::vector<Labelled> operands;
  std::string all;
  int longest = 0;  // Of the ellipses.
  for (std::size_t first = 0; first < left.size(); first = left.find(',', first) + 1) {
    const std::string text = left.substr(first, left.find(',', first) - first);
    const Term x(b, node.input(static_cast<int>(operands.size())));
    const int ellipsis = x.rank() - static_cast<int>(spelled_out(text, 0).size());
    operands.push_back({x, spelled_out(text, ellipsis)});
    require(std::ssize(operands.back().labels) == x.rank(),
            "'{}' does not suit an input of rank {}", text, x.rank());
    all += operands.back().labels;
    longest = std::max(longest, ellipsis);
  }
  std::string once =
      filtered(all, [&](char c) { return c > kMaxRank && std::ranges::count(all, c) == 1; });
  std::ranges::sort(once);
  const std::string result =
      spelled_out(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), longest);
  require(filtered(result, [&](char c) { return holds(all, c); }) == result,
          "its result has a letter twice, or one that no input has");

  Labelled so_far = operands[0];
  all.erase(0, so_far.labels.size());
  for (const Labelled& next : std::span(operands).subspan(1))
    so_far = multiplied(b, so_far, next, result + all.erase(0, next.labels.size()));
  return {arranged(b, reduced(b, so_far, result), result)};
}

}  // namespace

void add_einsum_converter(Converters& table) { table["Einsum"] = einsum; }

}  // namespace tw::onnx
