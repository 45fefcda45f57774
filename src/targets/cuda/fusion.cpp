#include "targets/cuda/fusion.h"

#include <algorithm>

#include "targets/cuda/plan.h"

namespace tw::gpu {
namespace {

using tiled::BufferId;
using tiled::OperatorId;
using tiled::Product;
using tiled::View;

/// Finds the operators that another can take over, and drops those that it has.
class Takeovers {
 public:
  explicit Takeovers(tiled::Program& program)
      : program_(program),
        reads_(program.buffers.size()),
        writers_(program.buffers.size()),
        keep_(program.operators.size(), true) {
    for (const OperatorId id : program.operators.ids()) {
      const tiled::Tile& whole = program.operators[id].whole;
      for_each_read(whole, {}, [&](const View& view) { ++reads_[view.buffer]; });
      writers_[whole.out.buffer].push_back(id);
    }
  }

  /// The one operator that writes a buffer which is read only so often, if it could as well run
  /// later.
  const tiled::Tile* sole_source(BufferId buffer, int reads = 1) const {
    if (reads_[buffer] != reads || writers_[buffer].size() != 1 ||
        program_.buffers[buffer].kind == tiled::Buffer::Kind::kOutput)
      return nullptr;
    const OperatorId writer = writers_[buffer][0];
    const tiled::Tile& whole = program_.operators[writer].whole;
    const auto is_settled = [&](const View& view) {
      return writers_[view.buffer].empty() || writers_[view.buffer].back() < writer;
    };
    return std::ranges::all_of(accesses(whole).reads, is_settled) ? &whole : nullptr;
  }

  void take_over(const tiled::Tile& source) { keep_[writers_[source.out.buffer][0]] = false; }
  void finish() { keep_operators(program_, keep_); }

 private:
  tiled::Program& program_;
  IdVector<BufferId, int> reads_;
  IdVector<BufferId, std::vector<OperatorId>> writers_;
  IdVector<OperatorId, bool> keep_;
};

/// Whether both are the same run of elements, in any shapes.
bool is_same_run(const View& a, const View& b) {
  return a.is_dense() && b.is_dense() && a.layout.offset == b.layout.offset &&
         a.count() == b.count();
}

/// Between [heads, rows, ...] and [rows, heads, ...].
View swap_rows_and_heads(const View& view) {
  return view.permuted(view.rank() == 3 ? Shape{1, 0, 2} : Shape{1, 0, 2, 3});
}

/// [rows, pairs], if all heads of a row have the same angles.
std::optional<View> angles_by_row(const View& angles, const Shape& heads) {
  const std::int64_t pairs = angles.extent(-1);
  const std::optional<View> all =
      angles.reshaped({heads[0], element_count(heads) / heads[0] / heads.back(), pairs});
  if (!all || (all->extent(1) > 1 && all->stride(1) != 0)) return {};
  return all->within({{0, heads[0]}, {0, 1}}).reshaped({heads[0], pairs});
}

/// Takes over a rotation that makes the view, and then a norm. The view becomes their operand.
std::vector<tiled::HeadStep> take_head_steps(Takeovers& takeovers, View& by_head) {
  View by_row = swap_rows_and_heads(by_head);
  const Shape shape = by_row.shape();
  std::vector<tiled::HeadStep> steps;
  const auto try_to_take = [&](const tiled::Tile& source, const View& x, tiled::HeadStep step) {
    const std::optional<View> operand = x.reshaped(shape);
    if (!operand || !is_same_run(source.out, by_row) || x.extent(-1) != shape.back()) return;
    by_row = *operand;
    steps.insert(steps.begin(), std::move(step));
    takeovers.take_over(source);
  };

  const tiled::Tile* source = takeovers.sole_source(by_row.buffer);
  if (const auto* rotation = source ? std::get_if<tiled::Rotation>(&source->work) : nullptr;
      rotation != nullptr && rotation->x.count() == by_row.count() &&
      rotation->x.extent(-1) == shape.back()) {
    const auto cosines = angles_by_row(rotation->cosines, shape);
    const auto sines = angles_by_row(rotation->sines, shape);
    if (cosines && sines)
      try_to_take(*source, rotation->x, tiled::HeadRotation{rotation->form, *cosines, *sines});
  }
  source = takeovers.sole_source(by_row.buffer);
  if (const auto* norm = source ? std::get_if<tiled::Norm>(&source->work) : nullptr;
      norm != nullptr && norm->x.count() == by_row.count())
    try_to_take(*source, norm->x, Product::LeftNorm{norm->form, norm->gain, norm->bias});
  by_head = swap_rows_and_heads(by_row);
  return steps;
}

/// Null unless it is a product of a few rows with a packed weight.
Product* few_row_product(tiled::Tile& whole) {
  auto* product = std::get_if<Product>(&whole.work);
  return product != nullptr && is_packed(*product) && whole.out.extent(0) <= kFewRows ? product
                                                                                      : nullptr;
}

bool has_same_left(const Product& a, const Product& b) {
  if (a.left != b.left || a.norm.has_value() != b.norm.has_value()) return false;
  return !a.norm || (a.norm->gain == b.norm->gain && a.norm->bias == b.norm->bias &&
                     a.norm->form.epsilon == b.norm->form.epsilon &&
                     a.norm->form.centred == b.norm->form.centred);
}

/// What the last step multiplies the result so far by, if that is all it does.
const View* last_factor(const tiled::Expression& epilogue) {
  if (epilogue.steps.empty() || epilogue.steps.back().function != Function::kMul) return nullptr;
  const auto& factors = epilogue.steps.back().arguments;
  for (const int own : {0, 1}) {
    if (std::holds_alternative<tiled::Expression::SoFar>(factors[own]))
      return std::get_if<View>(&factors[1 - own]);
  }
  return nullptr;
}

void take_gate(Takeovers& takeovers, tiled::Tile& whole) {
  Product* up = few_row_product(whole);
  const View* factor = up != nullptr ? last_factor(up->epilogue) : nullptr;
  const tiled::Tile* source = factor != nullptr ? takeovers.sole_source(factor->buffer) : nullptr;
  const auto* gate = source != nullptr ? std::get_if<Product>(&source->work) : nullptr;
  if (gate == nullptr || !is_packed(*gate) || gate->gate || !has_same_left(*gate, *up) ||
      !is_same_run(source->out, *factor) || source->out.shape() != factor->shape() ||
      gate->epilogue.steps.size() + up->epilogue.steps.size() - 1 > Expression::kMostSteps)
    return;
  up->gate = Product::Gate{std::get<Product::Columns>(gate->right), gate->epilogue};
  up->epilogue.steps.pop_back();
  takeovers.take_over(*source);
}

/// Where the view's columns start in a product's result, if it has all rows and starts at a strip.
std::optional<std::int64_t> first_column_in(const View& result, const View& view) {
  const std::int64_t first = view.layout.offset - result.layout.offset;
  const bool fits =
      view.buffer == result.buffer && view.rank() == 2 && view.extent(0) == result.extent(0) &&
      (view.extent(0) == 1 || view.stride(0) == result.stride(0)) && view.has_dense_rows() &&
      result.has_dense_rows() && first >= 0 && first + view.extent(1) <= result.extent(1);
  return fits && first % kStripColumns == 0 ? std::optional(first) : std::nullopt;
}

/// Phi-3 has gate and up in one matrix, and then works out activation(one half) * other half.
void take_joined_gate(Takeovers& takeovers, tiled::Tile& whole) {
  const auto* pointwise = std::get_if<tiled::Pointwise>(&whole.work);
  if (pointwise == nullptr || pointwise->expression.steps.size() != 2) return;
  const auto& [activation, arguments] = pointwise->expression.steps[0];
  const View* gate = arguments.size() == 1 ? std::get_if<View>(arguments.data()) : nullptr;
  const View* up = last_factor(pointwise->expression);
  const tiled::Tile* source =
      gate != nullptr && up != nullptr ? takeovers.sole_source(gate->buffer, 2) : nullptr;
  const auto* both = source != nullptr ? std::get_if<Product>(&source->work) : nullptr;
  if (both == nullptr || !is_packed(*both) || both->gate || !both->epilogue.steps.empty() ||
      source->out.extent(0) > kFewRows)
    return;
  const auto gate_first = first_column_in(source->out, *gate);
  const auto up_first = first_column_in(source->out, *up);
  if (!gate_first || !up_first) return;
  Product product = *both;
  auto& own = std::get<Product::Columns>(product.right);
  product.gate = Product::Gate{{own.weight, own.first + *gate_first},
                               {{{activation, {tiled::Expression::SoFar()}}}}};
  own.first += *up_first;
  whole.work = std::move(product);
  takeovers.take_over(*source);
}

}  // namespace

tiled::Program with_heads_in_attention(tiled::Program program) {
  if (program.caches.empty()) return program;
  Takeovers takeovers(program);
  for (const OperatorId id : program.operators.ids()) {
    tiled::Operator& op = program.operators[id];
    auto* paged = std::get_if<tiled::PagedAttention>(&op.whole.work);
    if (paged == nullptr || op.whole.out.extent(1) > kFewRows) continue;
    paged->query_steps = take_head_steps(takeovers, paged->query);
    // A cache that several layers read keeps an append of its own.
    const tiled::Tile* source = takeovers.sole_source(paged->cache.buffer);
    if (source == nullptr) continue;
    const auto& append = std::get<tiled::Append>(source->work);
    if (std::max(append.key.extent(2), append.value.extent(2)) > kLargestFreshHead) continue;
    for (View x : {append.key, append.value}) {
      std::vector<tiled::HeadStep> steps = take_head_steps(takeovers, x);
      paged->fresh.push_back({x, std::move(steps)});
    }
    takeovers.take_over(*source);
  }
  takeovers.finish();
  return program;
}

tiled::Program with_gates_in_products(tiled::Program program) {
  Takeovers takeovers(program);
  for (const OperatorId id : program.operators.ids()) {
    take_gate(takeovers, program.operators[id].whole);
    take_joined_gate(takeovers, program.operators[id].whole);
  }
  takeovers.finish();
  return program;
}

tiled::Program with_merges_on_load(tiled::Program program) {
  if (program.caches.empty()) return program;
  Takeovers takeovers(program);
  for (const OperatorId id : program.operators.ids()) {
    tiled::Operator& op = program.operators[id];
    Product* product = few_row_product(op.whole);
    if (product == nullptr || product->norm) continue;
    const tiled::Tile* source = takeovers.sole_source(product->left.buffer);
    const auto* merge = source != nullptr ? std::get_if<tiled::MergeParts>(&source->work) : nullptr;
    if (merge == nullptr || source->out.extent(1) != product->left.extent(0) ||
        !is_same_run(swap_rows_and_heads(source->out), product->left))
      continue;
    product->left = merge->parts;
    product->merged_group = source->out.extent(2);
    takeovers.take_over(*source);
  }
  takeovers.finish();
  return program;
}

}  // namespace tw::gpu
