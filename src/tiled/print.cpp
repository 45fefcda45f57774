#include <fmt/format.h>
#include <fmt/ostream.h>

#include <algorithm>

#include "support/overloaded.h"
#include "tiled/schedule.h"

namespace tw::tiled {
namespace {

std::string text_of(const View& view) {
  std::string text = fmt::format("b{}{}", index_of(view.buffer), to_string(view.shape()));
  if (!view.is_dense()) text += " by " + to_string(view.layout.strides);
  if (view.layout.offset != 0) text += fmt::format(" from {}", view.layout.offset);
  return text;
}

std::string text_of(const Expression& expression) {
  std::vector<std::string> steps;
  for (const auto& [function, arguments] : expression.steps) {
    std::vector<std::string> shown(arguments.size());
    std::ranges::transform(arguments, shown.begin(), [](const Expression::Argument& argument) {
      return match(
          argument, [](Expression::SoFar) { return std::string("_"); },
          [](float number) { return fmt::to_string(number); },
          [](const View& view) { return text_of(view); });
    });
    steps.push_back(fmt::format("{}({})", name_of(function), fmt::join(shown, ", ")));
  }
  return fmt::format("{}", fmt::join(steps, " then "));
}

std::string text_of(const View& x, const std::vector<HeadStep>& steps) {
  std::string text = text_of(x);
  for (const HeadStep& step : steps) {
    const std::string name = match(step, [](const auto& own) { return to_string(own.form); });
    text = fmt::format("{}({})", name, text);
  }
  return text;
}

std::string text_of(const Tile& tile) {
  std::vector<std::string> operands;
  for (const View& view : accesses(tile).reads) operands.push_back(text_of(view));
  const auto call = [&](std::string_view name) {
    return fmt::format("{}({})", name, fmt::join(operands, ", "));
  };
  const auto then = [](const Expression& steps) {
    return steps.steps.empty() ? "" : " then " + text_of(steps);
  };
  const auto name_windows = [&](const Windows& windows) {
    operands[0] = fmt::format("windows<{} by {}>({})", fmt::join(windows.kernel, "x"),
                              fmt::join(windows.strides, "x"), operands[0]);
  };
  const auto product = [&](std::string_view name, const Product& op) {
    operands.resize(2);
    if (op.merged_group != 0) operands[0] = fmt::format("merged({})", operands[0]);
    if (op.norm) operands[0] = fmt::format("{}({})", to_string(op.norm->form), operands[0]);
    if (const auto* columns = std::get_if<Product::Columns>(&op.right))
      operands[1] = fmt::format("w{}", index_of(columns->weight));
    std::string own = call(name) + then(op.epilogue);
    if (!op.gate) return own;
    return fmt::format("{} gated by w{}{}", own, index_of(op.gate->right.weight),
                       then(op.gate->epilogue));
  };
  return match(
      tile.work, [&](const Product& op) { return product("product", op); },
      [&](const Convolution& op) {
        name_windows(op.windows);
        return product(op.groups > 1 ? fmt::format("conv<{} groups>", op.groups) : "conv",
                       op.product);
      },
      [&](const Pool& op) {
        name_windows(op.windows);
        operands.resize(2);
        if (!op.weights) operands[1] = name_of(op.reduction);
        return call(kernel_name(tile.work)) + then(op.epilogue);
      },
      [&](const Resample& op) {
        operands.resize(op.weights ? 3 : 2);
        return call(op.mixes_columns ? "resample_columns" : "resample_rows") + then(op.epilogue);
      },
      [&](const Recurrence& op) {
        for (const WeightId id : op.weights) operands.push_back(fmt::format("w{}", index_of(id)));
        return call(to_string(op.form));
      },
      [&](const CausalConv& op) {
        operands.resize(2);
        return call(to_string(op.form)) + then(op.epilogue);
      },
      [&](const ExpertProduct& op) {
        operands.push_back(
            fmt::format("w{} to w{}", index_of(op.weights.front()), index_of(op.weights.back())));
        return call(kernel_name(tile.work));
      },
      [&](const MixExperts& op) {
        operands.resize(3);
        return call(kernel_name(tile.work)) + then(op.epilogue);
      },
      [&](const OneOf<Sort, Scatter, Route, LinearAttention> auto& op) {
        return call(to_string(op.form));
      },
      [](const Pointwise& op) { return text_of(op.expression); },
      [&](const Attention& op) { return call(to_string(op.form)); },
      [&](const Norm& op) { return call(to_string(op.form)); },
      [&](const PagedAttention& op) {
        if (op.query_steps.empty() && op.fresh.empty()) return call(to_string(op.form));
        operands = {text_of(op.query, op.query_steps), text_of(op.cache)};
        for (const auto& [x, steps] : op.fresh) operands.push_back("append " + text_of(x, steps));
        return call(to_string(op.form));
      },
      [&](const PackedAttention& op) { return call(to_string(op.form)); },
      [&](const Reduce& op) { return call(to_string(graph::Reduce{op.reduction})); },
      [&](const Gather& op) {
        operands.resize(2);
        return call(to_string(op.form));
      },
      [&](const Interpret& op) { return call("interpret " + to_string(op.op)); },
      [&](const OneOf<Softmax, Copy, Rotation, Append, Extremes, MergeParts, RunningSum,
                      GroupRows> auto&) { return call(kernel_name(tile.work)); });
}

std::string describe(const Program& program, const Placement& placement, BufferId id) {
  const Buffer& buffer = program.buffers[id];
  switch (buffer.kind) {
    case Buffer::Kind::kInput: return fmt::format("input {}", buffer.index);
    case Buffer::Kind::kCache: return fmt::format("cache {}", buffer.index);
    case Buffer::Kind::kOutput:
      return fmt::format("output '{}'", program.outputs[buffer.index].name);
    case Buffer::Kind::kTemporary: return fmt::format("temporary at {}", placement.offsets[id]);
    default:
      return buffer.weight_name.empty() ? "constant"
                                        : fmt::format("weight '{}'", buffer.weight_name);
  }
}

}  // namespace

void print(std::ostream& out, const Program& program, const Placement& placement,
           const Schedule& schedule) {
  fmt::print(out, "{} operators in {} tasks, with {} bytes of temporaries\n",
             program.operators.size(), program.tasks.size(), placement.bytes);
  for (const BufferId id : program.buffers.ids()) {
    fmt::print(out, "b{} = {}[{}], {}\n", index_of(id), name_of(program.buffers[id].dtype),
               program.buffers[id].count, describe(program, placement, id));
  }
  for (const WeightId id : program.weights.ids()) {
    const auto& [parts, quantized, role] = program.weights[id];
    fmt::print(out, "w{} = packed {}{}\n", index_of(id), text_of(parts[0]),
               quantized                             ? " for " + to_string(*quantized)
               : role == formats::Role::kOutputLayer ? " for the output layer"
                                                     : "");
  }

  std::optional<OperatorId> last;
  for (std::size_t i = 0; i < schedule.steps.size(); ++i) {
    const Schedule::Step& step = schedule.steps[i];
    std::vector<std::string> ranges;
    if (step.task) {
      const Task& task = program.tasks[*step.task];
      const Operator& op = program.operators[task.op];
      if (std::exchange(last, task.op) != task.op)
        fmt::print(out, "{} = {}  # {}\n", text_of(op.whole.out), text_of(op.whole),
                   op.origin.name);
      for (const Range& range : task.box)
        ranges.push_back(fmt::format("{}:{}", range.first, range.first + range.count));
    }
    std::vector<std::size_t> producers = step.producers;
    std::ranges::sort(producers);
    fmt::print(out, "  step {}: {}{}{}\n", i,
               step.task ? fmt::format("[{}]", fmt::join(ranges, ", ")) : "join",
               producers.empty() ? "" : " after ", fmt::join(producers, ", "));
  }
}

}  // namespace tw::tiled
