// Attention to a cache that stays on its tiles, and the choice of the next token.

#include <algorithm>
#include <cmath>

#include "targets/ipu21/mid/operators.h"
#include "targets/ipu21/mid/traffic.h"

namespace tw::ipu::mid {
namespace {

constexpr std::size_t kCacheSplitsOffered = 6;

KernelCall call_of(Kernel kernel, DType dtype, int operands, float parameter = 0) {
  KernelCall call{.kernel = kernel, .dtype = dtype, .parameter = parameter};
  std::fill_n(call.operands.begin(), operands, kFullOperand);
  return call;
}

/// Each KV head of each sequence is a matrix, whose keys are split over tiles. Every such tile
/// gets the new keys, and stores those that are its own. It then attends to the keys that it has,
/// and other tiles merge the results. So no address depends on a position.
class CachePlanner {
 public:
  CachePlanner(Planner& planner, const graph::CachedAttention& op, std::span<const Source> operands)
      : planner_(planner),
        op_(op),
        operands_(operands),
        dtype_(operands[0].dtype),
        sequences_(planner.decoding()->cache.sequences),
        capacity_(round_up(planner.decoding()->cache.capacity, kPanelColumns)),
        tokens_(operands[0].shape[0] / sequences_),
        heads_(operands[1].shape[1]),
        group_(operands[0].shape[1] / heads_),
        size_(operands[0].shape[2]),
        matrices_(even_cuts(sequences_ * heads_, planner.tiles())) {
    require(operands[2].shape[2] == size_, "ipu21 needs keys and values of one size");
  }

  Source plan() {
    const auto [keys, values] = find_cache();
    using enum graph::CachedAttention::Operand;
    const ValueId queries = to_every_part(by_head(operands_[kQuery]), Order::kPanels);
    const ValueId fresh_keys = to_every_part(by_head(operands_[kKey]), Order::kRows);
    const ValueId fresh_values = to_every_part(by_head(operands_[kValue]), Order::kRows);
    const Source of_rows = operands_[kFirstKey].reshaped({sequences_, 1, tokens_, 2});
    const ValueId ranges =
        to_every_part(planner_.expand(of_rows, {sequences_, heads_, tokens_, 2}), Order::kRows);
    planner_.compute({call_of(Kernel::kWriteCache, dtype_, 5),
                      {keys, values, fresh_keys, fresh_values, ranges}});

    const Layout of_scores = layout(Order::kOutput, rows(), keys_);
    ValueId scores = planner_.add_value(of_scores, dtype_, "scores");
    planner_.compute({call_of(Kernel::kGemm, dtype_, 3), {scores, queries, keys}});
    if (op_.soft_cap > 0) scores = capped(scores);
    const ValueId weights = planner_.add_value(of_scores, dtype_, "exponentials");
    const ValueId statistics =
        planner_.add_value(side_by_side(Order::kRows, 2), DType::kF32, "statistics");
    planner_.compute(
        {call_of(Kernel::kCacheSoftmax, dtype_, 4, op_.soft_cap > 0 ? op_.soft_cap : op_.scale),
         {weights, scores, ranges, statistics}});
    const ValueId sums =
        planner_.add_value(side_by_side(Order::kOutput, size_), dtype_, "weighted sums");
    planner_.compute({call_of(Kernel::kGemm, dtype_, 3), {sums, weights, values}});
    return merge(sums, statistics);
  }

 private:
  std::int64_t rows() const { return group_ * tokens_; }
  std::int64_t parts() const { return std::ssize(keys_) - 1; }

  Layout layout(Order order, std::int64_t rows, const Cuts& columns) const {
    return {order, {matrices_, Cuts{0, rows}, columns}, 1, tiles_};
  }
  Layout side_by_side(Order order, std::int64_t width) const {
    return layout(order, rows(), even_cuts(parts() * width, parts(), width));
  }

  /// From [sequence and token, head, size] to [sequence, head, token, size].
  Source by_head(const Source& x) {
    return planner_.remap(x, transposed({sequences_, tokens_, x.shape[1], size_}, {0, 2, 1, 3}));
  }

  ValueId to_every_part(const Source& x, Order order) {
    const std::int64_t width = x.shape.back();
    Layout all = layout(order, x.count() / matrices_.back() / width, {0, width});
    all.replicas = static_cast<int>(parts());
    return planner_.place(x, all);
  }

  Cycles estimate(std::int64_t parts) const {
    const std::int64_t keys = largest_part(capacity_, parts, kPanelColumns);
    const auto cycles = [&](Kernel kernel, std::int64_t rows, std::int64_t columns,
                            std::int64_t inner) {
      KernelCall call = call_of(kernel, dtype_, 3);
      call.rows = static_cast<std::int32_t>(rows);
      call.columns = static_cast<std::int32_t>(columns);
      call.inner = static_cast<std::int32_t>(inner);
      return price(call, planner_.machine()).cycles;
    };
    return matrices_[1] * (cycles(Kernel::kGemm, rows(), keys, size_) +
                           cycles(Kernel::kCacheSoftmax, rows(), keys, 1) +
                           cycles(Kernel::kGemm, rows(), size_, keys)) +
           gather_cycles(parts * (kPanelBytes + kVectorAlignment), 2 * parts) +
           cycles(Kernel::kMergeKeys, 1, kPanelColumns, parts);
  }

  /// The quickest split of the keys that leaves no tile too full.
  std::int64_t choose_parts() {
    const std::int64_t groups = std::ssize(matrices_) - 1;
    const std::int64_t most = std::min(planner_.tiles() / groups, capacity_ / kPanelColumns);
    std::vector<Option> options;
    for (const std::int64_t parts : useful_part_counts(capacity_ / kPanelColumns, most))
      options.push_back({Count{parts}, estimate(parts)});
    std::ranges::stable_sort(options, {}, [&](const Option& option) {
      const std::int64_t parts = std::get<Count>(option.answer).value;
      const std::int64_t values =
          2 * matrices_[1] * largest_part(capacity_, parts, kPanelColumns) * size_;
      return std::pair(
          planner_.overload(groups * parts, values * size_of(dtype_) * planner_.layers()),
          option.estimate);
    });
    options.resize(std::min(options.size(), kCacheSplitsOffered));
    return std::get<Count>(planner_.choose(Aspect::kBlocks, options,
                                           [&](const Answer& answer) {
                                             const std::int64_t parts =
                                                 std::get<Count>(answer).value;
                                             return parts >= 1 && parts <= most
                                                        ? std::optional(estimate(parts))
                                                        : std::nullopt;
                                           }))
        .value;
  }

  /// The keys, and the transposed values. The step makes them, and the prompt's program finds them.
  std::array<ValueId, 2> find_cache() {
    if (planner_.program().prompt) {
      const Resident* found = planner_.resident();
      invariant(found != nullptr, "the two programs of a decoder have rolled different layers");
      const Layout& keys = planner_.program().values[found->values[0]].layout;
      keys_ = keys.cuts[kRow];
      tiles_ = keys.owners;
      return {found->values[0], found->values[1]};
    }
    keys_ = even_cuts(capacity_, choose_parts(), kPanelColumns);
    tiles_ = planner_.roomiest_tiles((std::ssize(matrices_) - 1) * parts());
    const auto keep = [&](const char* name, const Layout& where) {
      return planner_.keep(planner_.constant(name, std::vector<Tensor>(planner_.layers()), dtype_),
                           where, true);
    };
    const ValueId keys =
        keep("cached keys", {Order::kWeights, {matrices_, keys_, Cuts{0, size_}}, 1, tiles_});
    const ValueId values = keep("cached values", layout(Order::kWeights, size_, keys_));
    planner_.note_resident({keys, values});
    return {keys, values};
  }

  /// The tanh of scaled scores. Softmax then multiplies by the cap.
  ValueId capped(ValueId scores) {
    const Layout where = planner_.program().values[scores].layout;
    KernelCall call = call_of(Kernel::kPointwise, dtype_, 2);
    call.in_panels = true;
    KernelCall scaling = call;
    scaling.function = Function::kMul;
    scaling.operands[2] = {.form = Operand::Form::kScalar, .value = op_.scale / op_.soft_cap};
    call.function = Function::kTanh;
    for (const KernelCall& each : {scaling, call}) {
      const ValueId result = planner_.add_value(where, dtype_, "capped scores");
      planner_.compute({each, {result, scores}});
      scores = result;
    }
    return scores;
  }

  /// A tile takes some rows, or where there are few, one panel of a row.
  Source merge(ValueId sums, ValueId statistics) {
    const std::int64_t all_rows = matrices_.back() * rows();
    const std::int64_t panels = size_ / kPanelColumns;
    const std::int64_t slices =
        size_ % kPanelColumns == 0 && all_rows * panels <= planner_.tiles() ? panels : 1;
    const auto cut = [&](std::int64_t width) {
      return on_first_tiles(Order::kRows,
                            {Cuts{0, 1}, even_cuts(all_rows, planner_.tiles() / slices),
                             even_cuts(slices * width, slices, width)});
    };
    const std::int64_t width = size_ / slices;
    const Source by_slice =
        planner_.remap(planner_.stored(sums, {all_rows, parts(), size_}),
                       transposed({all_rows, parts(), slices, width}, {0, 2, 1, 3}));
    const Source for_slices = planner_.expand(
        planner_.stored(statistics, {all_rows, 1, 2 * parts()}), {all_rows, slices, 2 * parts()});
    const ValueId result = planner_.add_value(cut(width), dtype_);
    planner_.compute({call_of(Kernel::kMergeKeys, dtype_, 3),
                      {result, planner_.place(by_slice, cut(parts() * width)),
                       planner_.place(for_slices, cut(2 * parts()))}});
    const Shape by_heads{sequences_, heads_ * group_, tokens_, size_};
    return planner_.remap(planner_.stored(result, by_heads), transposed(by_heads, {0, 2, 1, 3}))
        .reshaped(operands_[0].shape);
  }

  Planner& planner_;
  const graph::CachedAttention& op_;
  std::span<const Source> operands_;
  DType dtype_;
  std::int64_t sequences_, capacity_;
  std::int64_t tokens_;  // Of each sequence, in this program.
  std::int64_t heads_, group_, size_;
  Cuts matrices_, keys_;
  std::vector<Tile> tiles_;
};

}  // namespace

Source plan_cached_attention(Planner& planner, const graph::CachedAttention& op,
                             std::span<const Source> operands) {
  return CachePlanner(planner, op, operands).plan();
}

ValueId plan_argmax(Planner& planner, ValueId logits) {
  const Value stored = planner.program().values[logits];
  Layout layout = stored.layout;
  layout.order = Order::kRows;
  const std::int64_t rows = layout.shape()[kRow];
  std::int64_t count = layout.grid()[kColumn];
  const ValueId operand =
      planner.place(planner.stored(logits, {rows, layout.shape()[kColumn]}), layout);
  layout.cuts[kColumn] = even_cuts(2 * count, count, 2);
  ValueId best = planner.add_value(layout, DType::kF32, "candidates");
  planner.compute({call_of(Kernel::kArgmax, stored.dtype, 2), {best, operand}});
  // One worker goes through a tile's candidates, so many are better compared in two rounds.
  constexpr std::int64_t kMostCompared = 64;
  while (count > 1) {
    const std::int64_t winners =
        count <= kMostCompared
            ? 1
            : std::clamp<std::int64_t>(std::llround(std::sqrt(count)), 1,
                                       std::max<std::int64_t>(planner.tiles() / rows, 1));
    const auto cut = [&](std::int64_t pairs) {
      return on_first_tiles(Order::kRows, {Cuts{0, 1}, even_cuts(rows, planner.tiles() / winners),
                                           even_cuts(2 * pairs, winners, 2)});
    };
    const ValueId candidates = planner.place(planner.stored(best, {rows, 2 * count}), cut(count));
    count = winners;
    best = planner.add_value(cut(count), DType::kF32, "candidates");
    planner.compute({call_of(Kernel::kBest, DType::kF32, 2), {best, candidates}});
  }
  return best;
}

}  // namespace tw::ipu::mid
