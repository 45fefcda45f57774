#include "tiled/program.h"

#include "support/overloaded.h"

namespace tw::tiled {
namespace {

/// How an operand follows a box of the result.
enum class Follows : std::uint8_t {
  kAll,
  kRows,
  kColumns,
  kStack,
  kFirstAxis,
  kFirstTwoAxes,
  kWindows,
  kNothing
};

/// Calls `visit(view, follows)` on each operand of the work, which may be const.
template <class AnyWork, class Visit>
void visit_operands(AnyWork& work, Visit visit) {
  using enum Follows;
  const auto in_expression = [&](auto& expression) {
    for (auto& step : expression.steps) {
      for (auto& argument : step.arguments) {
        if (auto* view = std::get_if<View>(&argument)) visit(*view, kAll);
      }
    }
  };
  const auto in_product = [&](auto& op, Follows left) {
    visit(op.left, left);
    if (auto* right = std::get_if<View>(&op.right)) visit(*right, kColumns);
    in_expression(op.epilogue);
    if (op.gate) in_expression(op.gate->epilogue);
    for (std::size_t i = 0; op.rounding && i < op.rounding->size(); ++i)
      visit((*op.rounding)[i], kNothing);
    if (!op.norm) return;
    visit(op.norm->gain, kNothing);
    visit(op.norm->bias, kNothing);
  };
  const auto in_head_steps = [&](auto& steps) {
    for (auto& step : steps) {
      match(
          step,
          [&](graph::Is<Product::LeftNorm> auto& norm) {
            for (auto* view : {&norm.gain, &norm.bias}) visit(*view, kNothing);
          },
          [&](graph::Is<HeadRotation> auto& rotation) {
            for (auto* view : {&rotation.cosines, &rotation.sines}) visit(*view, kNothing);
          });
    }
  };
  match(
      work,
      [&](graph::Is<Product> auto& op) { in_product(op, op.merged_group == 0 ? kRows : kNothing); },
      [&](graph::Is<Convolution> auto& op) { in_product(op.product, kWindows); },
      [&](graph::Is<Pool> auto& op) {
        visit(op.image, kWindows);
        if (op.weights) visit(*op.weights, kColumns);
        in_expression(op.epilogue);
      },
      [&](graph::Is<Resample> auto& op) {
        visit(op.x, op.mixes_columns ? kRows : kColumns);
        visit(op.positions, kNothing);
        if (op.weights) visit(*op.weights, kNothing);
        in_expression(op.epilogue);
      },
      [&](graph::Is<Recurrence> auto& op) {
        visit(op.x, kFirstAxis);
        visit(op.bias, kNothing);
        visit(op.first_state, kFirstAxis);
        if (op.lengths) visit(*op.lengths, kFirstAxis);
      },
      [&](graph::Is<MergeParts> auto& op) {
        visit(op.parts, kFirstTwoAxes);
        if (op.sinks) visit(*op.sinks, kFirstAxis);
      },
      [&](graph::Is<CausalConv> auto& op) {
        visit(op.x, kColumns);
        visit(op.taps, kColumns);
        in_expression(op.epilogue);
      },
      [&](graph::Is<LinearAttention> auto& op) {
        for (auto* view : {&op.query, &op.key, &op.value, &op.decay}) visit(*view, kFirstTwoAxes);
        if (op.rate) visit(*op.rate, kFirstTwoAxes);
      },
      [&](graph::Is<Route> auto& op) { visit(op.x, kRows); },
      [&](graph::Is<GroupRows> auto& op) { visit(op.shares, kNothing); },
      [&](graph::Is<ExpertProduct> auto& op) {
        visit(op.left, op.has_row_for_each_slot ? kRows : kNothing);
        visit(op.groups, kNothing);
        if (op.bias) visit(*op.bias, kColumns);
      },
      [&](graph::Is<MixExperts> auto& op) {
        visit(op.results, kColumns);
        visit(op.groups, kNothing);
        visit(op.shares, kRows);
        in_expression(op.epilogue);
      },
      [&](graph::Is<RunningSum> auto& op) { visit(op.x, kRows); },
      [&](graph::Is<Sort> auto& op) { visit(op.x, kRows); },
      [&](graph::Is<Scatter> auto& op) {
        visit(op.indices, kNothing);
        visit(op.updates, kColumns);
      },
      [&](graph::Is<Attention> auto& op) {
        visit(op.query, kRows);
        visit(op.key, kStack);
        visit(op.value, kStack);
        if (op.mask) visit(*op.mask, kRows);
        if (op.keep) visit(*op.keep, kRows);
      },
      [&](graph::Is<Norm> auto& op) {
        visit(op.x, kRows);
        visit(op.gain, kNothing);
        visit(op.bias, kNothing);
      },
      [&](graph::Is<Rotation> auto& op) {
        for (auto* view : {&op.x, &op.cosines, &op.sines}) visit(*view, kRows);
      },
      [&](graph::Is<Append> auto& op) {
        visit(op.key, kFirstAxis);
        visit(op.value, kFirstAxis);
      },
      [&](graph::Is<PagedAttention> auto& op) {
        visit(op.query, kFirstTwoAxes);
        in_head_steps(op.query_steps);
        if (op.fresh.empty()) visit(op.cache, kFirstAxis);
        for (auto& fresh : op.fresh) {
          visit(fresh.x, kFirstAxis);
          in_head_steps(fresh.steps);
        }
        if (op.first_keys) visit(*op.first_keys, kNothing);
        if (op.sinks) visit(*op.sinks, kFirstAxis);
      },
      [&](graph::Is<PackedAttention> auto& op) {
        visit(op.query, kRows);
        visit(op.key, kStack);
        visit(op.value, kStack);
        if (op.bias) visit(*op.bias, kStack);
      },
      [&](graph::Is<Extremes> auto& op) { visit(op.x, kRows); },
      [&](graph::Is<Softmax> auto& op) { visit(op.x, kRows); },
      [&](graph::Is<Reduce> auto& op) { visit(op.x, kRows); },
      [&](graph::Is<Pointwise> auto& op) { in_expression(op.expression); },
      [&](graph::Is<Copy> auto& op) { visit(op.from, kAll); },
      [&](graph::Is<Gather> auto& op) {
        visit(op.data, kNothing);
        visit(op.indices, op.is_lookup() ? kRows : kNothing);
        visit(op.all_indices, kNothing);
      },
      [&](graph::Is<Interpret> auto& op) {
        for (auto& view : op.operands) visit(view, kNothing);
      });
}

void narrow_axis(View& view, std::size_t axis, Range range) {
  view.layout.offset += range.first * view.layout.strides[axis];
  view.layout.shape[axis] = range.count;
}

void narrow_image(View& image, const Work& work, const Box& box) {
  if (box.empty()) return;
  const auto* pool = std::get_if<Pool>(&work);
  const Windows& windows = pool != nullptr ? pool->windows : std::get<Convolution>(work).windows;
  const auto [first, last] = windows.reach_of(box[0].first, box[0].count);
  narrow_axis(image, 0, {first, last - first + 1});
  if (box.size() > 1 && pool != nullptr) narrow_axis(image, 1, box[1]);
}

void narrow(View& view, Follows follows, const Tile& whole, const Box& box) {
  if (follows == Follows::kWindows) return narrow_image(view, whole.work, box);
  const std::size_t rank = whole.out.rank();
  for (std::size_t axis = 0; axis < box.size() && follows != Follows::kNothing; ++axis) {
    const bool is_rows = axis + 2 == rank;
    const bool is_columns = axis + 1 == rank;
    if ((axis > 0 && follows == Follows::kFirstAxis) ||
        (axis > 1 && follows == Follows::kFirstTwoAxes) ||
        (is_rows && (follows == Follows::kColumns || follows == Follows::kStack)) ||
        (is_columns && (follows == Follows::kRows || follows == Follows::kStack)))
      continue;
    narrow_axis(view, axis, box[axis]);
  }
}

}  // namespace

Tile part_of(const Tile& whole, const Box& box) {
  const std::size_t rank = whole.out.rank();
  Tile part{whole.work, whole.out.within(box)};
  visit_operands(part.work,
                 [&](View& view, Follows follows) { narrow(view, follows, whole, box); });
  const auto first_along = [&](std::size_t axis) {
    return axis < box.size() ? box[axis].first : 0;
  };
  const auto move_columns = [&](Product& product) {
    if (auto* columns = std::get_if<Product::Columns>(&product.right))
      columns->first += first_along(rank - 1);
    if (product.gate) product.gate->right.first += first_along(rank - 1);
  };
  const auto move_windows = [&](Windows& windows) {
    if (box.empty()) return;
    windows.first_pixel += windows.reach_of(box[0].first, box[0].count).first;
    windows.first_row += box[0].first;
  };
  match(
      part.work, move_columns,
      [&](Convolution& op) {
        move_columns(op.product);
        move_windows(op.windows);
      },
      [&](Pool& op) { move_windows(op.windows); },
      [&](Resample& op) { op.first += first_along(rank - (op.mixes_columns ? 1 : 2)); },
      [&](Attention& op) { op.form.past += first_along(rank - 2); },
      [&](PagedAttention& op) {
        op.first_row += first_along(1);
        if (!op.fresh.empty()) narrow(op.cache, Follows::kFirstAxis, whole, box);
        if (op.parts) op.parts->first += first_along(2);
      },
      [&](PackedAttention& op) { op.first_row += first_along(1); },
      [&](Gather& op) { op.first_row += op.is_lookup() ? 0 : first_along(0); },
      [&](CausalConv& op) { op.first_channel += first_along(1); },
      [&](LinearAttention& op) {
        for (const int axis : {0, 1}) op.first_head[axis] += first_along(axis);
      },
      [&](ExpertProduct& op) {
        op.first_slot += first_along(0);
        op.first_column += first_along(1);
      },
      [&](MixExperts& op) { op.first_row += first_along(0); },
      [](OneOf<Route, GroupRows, Norm, Softmax, Reduce, Pointwise, Copy, Interpret, Rotation,
               Append, Extremes, Recurrence, MergeParts, RunningSum, Sort, Scatter> auto&) {});
  return part;
}

void for_each_read(const Tile& whole, const Box& box,
                   const std::function<void(const View&)>& visit) {
  thread_local View part;  // It keeps its memory from one call to the next.
  visit_operands(whole.work, [&](const View& view, Follows follows) {
    if (box.empty() || follows == Follows::kNothing) return visit(view);
    part = view;
    narrow(part, follows, whole, box);
    visit(part);
  });
  if (std::holds_alternative<Scatter>(whole.work)) visit(whole.out.within(box));
}

Accesses accesses(const Tile& whole, const Box& box) {
  Accesses found{{}, whole.out.within(box)};
  for_each_read(whole, box, [&](const View& view) { found.reads.push_back(view); });
  return found;
}

void for_each_operand(Work& work, const std::function<void(View&)>& visit) {
  visit_operands(work, [&](View& view, Follows /*follows*/) { visit(view); });
}

const Product* product_in(const Work& work) {
  const auto* convolution = std::get_if<Convolution>(&work);
  return convolution != nullptr ? &convolution->product : std::get_if<Product>(&work);
}

const Expression* expression_in(const Work& work) {
  if (const auto* op = std::get_if<Pointwise>(&work)) return &op->expression;
  if (const auto* op = std::get_if<Pool>(&work)) return &op->epilogue;
  if (const auto* op = std::get_if<Resample>(&work)) return &op->epilogue;
  if (const auto* op = std::get_if<CausalConv>(&work)) return &op->epilogue;
  if (const auto* op = std::get_if<MixExperts>(&work)) return &op->epilogue;
  const Product* product = product_in(work);
  return product != nullptr ? &product->epilogue : nullptr;
}

void keep_operators(Program& program, const IdVector<OperatorId, bool>& keep) {
  IdVector<OperatorId, Operator> kept;
  IdVector<OperatorId, OperatorId> renumbered(program.operators.size());
  for (const OperatorId id : program.operators.ids()) {
    if (keep[id]) renumbered[id] = kept.add(std::move(program.operators[id]));
  }
  program.operators = std::move(kept);
  IdVector<BufferId, bool> is_gone(program.buffers.size());
  for (const BufferId id : program.buffers.ids())
    is_gone[id] = program.buffers[id].kind == Buffer::Kind::kTemporary;
  for (const Operator& op : program.operators) is_gone[op.whole.out.buffer] = false;
  for (const BufferId id : program.buffers.ids()) {
    if (is_gone[id]) program.buffers[id].count = 0;
  }
  std::erase_if(program.tensors, [&](const Program::Named& named) {
    return !keep[named.after] || is_gone[named.view.buffer];
  });
  for (Program::Named& named : program.tensors) named.after = renumbered[named.after];
}

std::string_view kernel_name(const Work& work) {
  using Name = std::string_view;
  return match(
      work, [](const Product&) -> Name { return "gemm"; },
      [](const Convolution&) -> Name { return "conv"; },
      [](const Pool& op) -> Name { return op.weights ? "depthwise" : "pool"; },
      [](const Resample&) -> Name { return "resample"; },
      [](const Recurrence&) -> Name { return "recurrent"; },
      [](const MergeParts&) -> Name { return "merge_parts"; },
      [](const CausalConv&) -> Name { return "causal_conv"; },
      [](const LinearAttention&) -> Name { return "linear_attention"; },
      [](const Route&) -> Name { return "route"; },
      [](const GroupRows&) -> Name { return "group_rows"; },
      [](const ExpertProduct&) -> Name { return "expert_gemm"; },
      [](const MixExperts&) -> Name { return "mix_experts"; },
      [](const RunningSum&) -> Name { return "running_sum"; },
      [](const Sort&) -> Name { return "sort"; }, [](const Scatter&) -> Name { return "scatter"; },
      [](const Attention&) -> Name { return "attention"; },
      [](const Norm& op) -> Name { return op.form.centred ? "layer_norm" : "rms_norm"; },
      [](const Rotation&) -> Name { return "rotary"; },
      [](const Append&) -> Name { return "append"; },
      [](const PagedAttention&) -> Name { return "paged_attention"; },
      [](const PackedAttention&) -> Name { return "packed_attention"; },
      [](const Extremes&) -> Name { return "extremes"; },
      [](const Softmax&) -> Name { return "softmax"; },
      [](const Reduce&) -> Name { return "reduce"; },
      [](const Pointwise& op) { return name_of(op.expression.steps.back().function); },
      [](const Copy&) -> Name { return "copy"; }, [](const Gather&) -> Name { return "gather"; },
      [](const Interpret&) -> Name { return "interpret"; });
}

}  // namespace tw::tiled
