// Convolutions, pools and their inverses.

#include <limits>
#include <numeric>

#include "import/onnx/quantization.h"
#include "import/onnx/term.h"
#include "import/onnx/transposed_convolution.h"
#include "support/error.h"
#include "support/shown.h"

namespace tw::onnx {
namespace {

using enum Function;
using graph::Patches;

std::string auto_pad(const NodeView& node) {
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

std::int64_t span_of(const Patches& window, std::size_t axis) {
  return (window.kernel[axis] - 1) * window.dilations[axis] + 1;
}

/// Without the pads that auto_pad asks for. As in ONNX Runtime, that overrides a pool's own pads.
Patches window_as_given(const NodeView& node, const Shape& kernel) {
  const std::size_t axes = kernel.size();
  Patches window{kernel, node.integers("strides", Shape(axes, 1)),
                 node.integers("dilations", Shape(axes, 1)),
                 node.integers("pads", Shape(2 * axes, 0))};
  const auto suits = [](const Shape& values, std::size_t count, std::int64_t lowest) {
    return values.size() == count &&
           std::ranges::all_of(values, [=](auto v) { return v >= lowest && v <= kMaxElements; });
  };
  require(suits(kernel, axes, 1) && suits(window.strides, axes, 1) &&
              suits(window.dilations, axes, 1) && suits(window.pads, 2 * axes, 0),
          "its strides, dilations or pads are out of range, or do not suit a kernel of {}",
          shown(kernel));
  if (auto_pad(node) != "NOTSET" && node.origin().op_type.ends_with("Pool"))
    window.pads.assign(2 * axes, 0);
  require(auto_pad(node) == "NOTSET" || window.pads == Shape(2 * axes, 0),
          "it has both pads and auto_pad '{}'", auto_pad(node));
  return window;
}

Patches window_over(const NodeView& node, const Dims& input, const Shape& kernel) {
  const std::size_t axes = kernel.size();
  require(axes > 0 && input.size() == axes + 2, "a kernel of {} does not suit input {}",
          shown(kernel), shown(input.example()));
  Patches window = window_as_given(node, kernel);
  for (std::size_t i = 0; i < axes && auto_pad(node).starts_with("SAME"); ++i) {
    const std::int64_t over =
        ((input[2 + i] + (window.strides[i] - 1)) % window.strides[i]).pinned() + 1;
    const std::int64_t total = std::max<std::int64_t>(0, span_of(window, i) - over);
    window.pads[i] = auto_pad(node) == "SAME_UPPER" ? total / 2 : total - total / 2;
    window.pads[axes + i] = total - window.pads[i];
  }
  return window;
}

Shape kernel_of(const NodeView& node, const Dims& input, const Shape& weights) {
  require(input.size() >= 3 && weights.size() == input.size(), "weights {} do not suit input {}",
          shown(weights), shown(input.example()));
  Shape kernel(weights.begin() + 2, weights.end());
  require(node.integers("kernel_shape", kernel) == kernel,
          "kernel_shape {} does not suit weights {}", shown(node.integers("kernel_shape")),
          shown(weights));
  return kernel;
}

Results conv(Builder& b, const NodeView& node) {
  const graph::Conv op{read_window(node, b.dims(node.input(0)), b.shape(node.input(1))),
                       node.integer("group", 1)};
  std::vector<ValueId> operands{node.input(0), node.input(1)};
  if (node.has_input(2)) operands.push_back(node.input(2));
  const ValueId plain = b.add(op, operands);  // Which checks the operands in any case.
  const auto in_integers = dequantized_convolution(b, op, operands[0], operands[1]);
  if (!in_integers) return {plain};
  const Term y(b, *in_integers);
  return {node.has_input(2) ? y + y.with(node.input(2)).along(1, y.rank()) : y};
}

Results conv_transpose(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  const Shape weights = b.shape(node.input(1));
  const Patches window = window_as_given(node, kernel_of(node, x.dims(), weights));
  const std::size_t axes = window.kernel.size();
  const std::int64_t groups = node.integer("group", 1);
  require(groups > 0 && weights[0] % groups == 0 && x.dims()[1] == weights[0],
          "weights {} in {} groups do not suit the input", shown(weights), groups);
  const Shape extra = node.integers("output_padding", Shape(axes, 0));
  Shape asked = node.integers("output_shape");
  if (asked.size() == axes + 2) asked.erase(asked.begin(), asked.begin() + 2);
  require(extra.size() == axes && (asked.empty() || asked.size() == axes),
          "output_padding or output_shape does not suit the kernel");

  Term y = convolve_transposed(b, x, x.with(node.input(1)), window, groups);
  for (std::size_t i = 0; i < axes; ++i) {
    const int axis = static_cast<int>(2 + i);
    const Dim whole = (x.dims()[axis] - 1) * window.strides[i] + span_of(window, i) + extra[i];
    Dim first = window.pads[i];
    Dim size = whole - first - window.pads[axes + i];
    if (!asked.empty() || auto_pad(node).starts_with("SAME")) {
      size = asked.empty() ? std::min(whole, x.dims()[axis] * window.strides[i]) : asked[i];
      const Dim cut = std::max<Dim>(whole - size, 0);
      first = auto_pad(node) == "SAME_UPPER" ? cut / 2 : cut - cut / 2;
    }
    require(size > 0 && size <= kMaxElements, "axis {} of its result would have size {}", axis,
            size.example());
    const Dim missing = std::max<Dim>(first + size - y.dims()[axis], 0);
    y = y.with(padded(b, y, axis, 0, missing, y.with(0))).slice(axis, first, size);
  }
  if (!node.has_input(2)) return {y};
  require(b.dims(node.input(2)) == Dims{y.dims()[1]},
          "the bias does not have a value for each filter");
  return {y + y.with(node.input(2)).along(1, y.rank())};
}

Results causal_conv(Builder& b, const NodeView& node) {
  node.refuse_attributes({"channels_last", "state_channels_last", "state_window", "state_length",
                          "state_update_capacity", "input_channel_offset", "input_channels"});
  const Term x(b, node.input(0));
  const Shape kernel = kernel_of(node, x.dims(), b.shape(node.input(1)));
  require(kernel.size() == 1 && kernel[0] > 0, "it needs an input of rank 3");
  const std::int64_t dilation = node.integer("dilation", 1);
  require(dilation > 0 && dilation <= kMaxElements, "dilation is {}, which is out of range",
          dilation);
  const std::int64_t kept = (kernel[0] - 1) * dilation;
  const Term all = node.has_input(3) ? joined(b, 2, {node.input(3), x})
                                     : x.with(padded(b, x, 2, kept, 0, x.with(0)));
  if (x.dims()[2] == 0) return {x, all};
  Results operands{all, node.input(1)};
  if (node.has_input(2)) operands.push_back(node.input(2));
  const Term y(
      b, b.add(graph::Conv{{kernel, {1}, {dilation}, {0, 0}}, x.dims()[1].pinned()}, operands));
  require(y.dims() == x.dims(), "the state or the weights do not suit the input");
  return {node.choice("activation", {"none", "silu", "swish"}) == "none" ? y : y.apply(kSilu),
          all.slice(2, x.dims()[2], kept)};
}

/// With ceil_mode a last window may reach past the pads, but it must start before the last one.
Patches pool_window(const NodeView& node, const Dims& input) {
  Patches window = window_over(node, input, node.integers("kernel_shape"));
  const std::size_t axes = window.kernel.size();
  for (std::size_t i = 0; i < axes && node.flag("ceil_mode"); ++i) {
    const std::int64_t stride = window.strides[i];
    const Dim room = input[2 + i] + window.pads[i] + window.pads[axes + i] - span_of(window, i);
    if (room < 0 && room > -stride) {  // The only window, whose taps past the pads need not exist.
      window.kernel[i] = (room.pinned() + span_of(window, i) - 1) / window.dilations[i] + 1;
      window.strides[i] = std::max(stride, window.dilations[i]);
      continue;
    }
    const std::int64_t more = (stride - (room % stride).pinned()) % stride;
    if (more < span_of(window, i) - window.pads[axes + i]) window.pads[axes + i] += more;
  }
  return window;
}

Term pooled(Builder& b, Term x, const Patches& window, Reduction reduction) {
  return {b, b.add(graph::Pool{window, reduction}, {x})};
}

Results average_pool(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  Patches window = pool_window(node, x.dims());
  const Term sums = pooled(b, x, window, Reduction::kSum);
  Dims counted = x.dims();
  counted[0] = counted[1] = 1;
  if (node.flag("count_include_pad")) {
    const Shape own = window_over(node, x.dims(), window.kernel).pads;
    for (std::size_t i = 0; i < own.size(); ++i) {
      counted[2 + i % window.kernel.size()] = counted[2 + i % window.kernel.size()] + own[i];
      window.pads[i] -= own[i];
    }
  }
  if (std::ranges::max(window.pads) == 0)
    return {sums / static_cast<double>(element_count(window.kernel))};
  return {sums / pooled(b, x.with(1).expand(counted), window, Reduction::kSum)};
}

/// Where in `x` the largest of each window is.
Term places_of_largest(Builder& b, Term x, const Patches& window, bool by_columns) {
  const Dims shape = x.dims();
  Term places = count_up(b, graph::product(shape));
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  Dims stored = shape;
  if (by_columns) {
    std::reverse(order.begin() + 2, order.end());
    std::reverse(stored.begin() + 2, stored.end());
  }
  places = places.reshape(stored).transpose(order);
  const ValueId windows = windows_of(b, x, window, -std::numeric_limits<double>::infinity());
  const Term found = x.with(windows_of(b, places, window, 0))
                         .pick(x.rank(), b.add(graph::Sort{1, true}, {windows}));
  return x.with(channels_second(b, found.at(x.rank(), 0)));
}

Results max_pool(Builder& b, const NodeView& node) {
  const Term given(b, node.input(0));
  const Term x = is_float(given.dtype()) ? given : given.cast(DType::kF32);
  const Patches window = pool_window(node, x.dims());
  Results results{pooled(b, x, window, Reduction::kMax).cast(given.dtype())};
  if (node.has_output(1))
    results.push_back(places_of_largest(b, x, window, node.flag("storage_order")));
  return results;
}

/// `sum` adds up the values of each window.
Term lp_norm_of(Term x, const NodeView& node, const std::function<Term(Term)>& sum) {
  const auto p = static_cast<double>(node.integer("p", 2));
  require(p > 0, "p is {}, but must be positive", p);
  return sum(x.apply(kAbs).apply(kPow, p)).apply(kPow, 1 / p);
}

Term pool_whole(Term x, const std::function<Term(Term)>& reduce) {
  require(x.rank() >= 2, "its input needs a batch and a channel axis");
  Dims shape = x.dims();
  std::fill(shape.begin() + 2, shape.end(), 1);
  return reduce(x.merged_from(2)).reshape(shape);
}

Results max_unpool(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  const Patches window = window_over(node, x.dims(), node.integers("kernel_shape"));
  const std::size_t axes = window.kernel.size();
  Dims shape = x.dims();
  for (std::size_t i = 0; i < axes; ++i)
    shape[2 + i] = (shape[2 + i] - 1) * window.strides[i] + window.kernel[i] - window.pads[i] -
                   window.pads[axes + i];
  if (node.has_input(2)) shape = node.sizes(2);
  const ValueId flat = b.add(graph::Scatter{{graph::Gather::Form::kElements, 0}},
                             {x.with(0).expand({graph::product(shape)}),
                              x.with(node.input(1)).merged_from(0), x.merged_from(0)});
  return {b.reshape(flat, shape)};
}

/// It adds each value to the pixel that a convolution would have read it from.
Results columns_to_image(Builder& b, const NodeView& node) {
  const Term columns(b, node.input(0));
  require(columns.rank() == 3, "its input has rank {}, but must have rank 3", columns.rank());
  Dims image = node.sizes(1);
  image.insert(image.begin(), {1, 1});
  const Patches window = window_over(node, image, node.constant_ints(2));
  const Dim pixels = graph::product(image);
  // Counted from 1, so that the padding goes to a spare place in front.
  const Term sources = columns.with(b.add(window, {(count_up(b, pixels) + 1).reshape(image)}));
  const std::int64_t taps = element_count(window.kernel);
  const Dim positions = columns.dims()[2];
  image[0] = columns.dims()[0];
  image[1] = columns.dims()[1] / taps;
  const Dims planes{image[0] * image[1], taps * positions};
  const Term places = sources.reshape({positions, taps}).swap(0, 1).merged_from(0).expand(planes);
  const ValueId sums =
      b.add(graph::Scatter{{graph::Gather::Form::kElements, 1}, kAdd},
            {columns.with(0).expand({planes[0], pixels + 1}), places, columns.reshape(planes)});
  return {columns.with(sums).slice(1, 1, pixels).reshape(image)};
}

}  // namespace

graph::Patches read_window(const NodeView& node, const Dims& input, const Shape& weights) {
  return window_over(node, input, kernel_of(node, input, weights));
}

void add_window_converters(Converters& table) {
  using Node = const NodeView&;
  table.insert({
      {"Conv", conv},
      {"ConvTranspose", conv_transpose},
      {"CausalConvWithState", causal_conv},
      {"com.microsoft.CausalConvWithState", causal_conv},
      {"AveragePool", average_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
      {"Col2Im", columns_to_image},
  });
  table["GlobalAveragePool"] = formula([](Term x, Node) { return pool_whole(x, &Term::mean); });
  table["GlobalMaxPool"] = formula([](Term x, Node) { return pool_whole(x, &Term::max); });
  table["GlobalLpPool"] = formula([](Term x, Node node) {
    return pool_whole(x, [&](Term rows) { return lp_norm_of(rows, node, &Term::sum); });
  });
  table["LpPool"] = [](Builder& b, Node node) -> Results {
    const auto sum = [&](Term x) {
      return pooled(b, x, pool_window(node, x.dims()), Reduction::kSum);
    };
    return {lp_norm_of({b, node.input(0)}, node, sum)};
  };
}

}  // namespace tw::onnx
