#include "targets/ipu21/low/estimate.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <numeric>

#include "support/overloaded.h"
#include "targets/ipu21/mid/footprint.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::low {
namespace {

using mid::ValueId;
using Part = Estimator::Part;

/// Chains xxHash over integers, enumerators and lists of them.
class Hash {
 public:
  template <class... Parts>
  Hash& add(const Parts&... parts) {
    (add_one(parts), ...);
    return *this;
  }
  std::uint64_t value() const { return state_; }

 private:
  template <class Part>
  void add_one(const Part& part) {
    if constexpr (std::is_scalar_v<Part>) {
      const auto word = static_cast<std::uint64_t>(part);
      state_ = XXH3_64bits_withSeed(&word, sizeof word, state_);
    } else if constexpr (std::is_scalar_v<typename Part::value_type>) {
      state_ = XXH3_64bits_withSeed(part.data(), std::span(part).size_bytes(), state_);
    } else {
      for (const auto& item : part) add_one(item);
    }
  }

  std::uint64_t state_ = 0;
};

/// Names work by all that its cost depends on, and by nothing that differs between equal plans.
class Keys {
 public:
  Keys(const mid::Program& plan, const IdVector<ValueId, bool>& zero_padded, const Options& options)
      : options_(options) {
    for (const ValueId id : plan.values.ids()) {
      const mid::Value& value = plan.values[id];
      const mid::Layout& layout = value.layout;
      Hash hash;
      hash.add(value.dtype, layout.order, layout.cuts, layout.owners, bool{zero_padded[id]},
               value.keeps_padding, value.weight && value.weight->data.layers.size() > 1);
      for (const auto& home :
           value.weight ? std::span(value.weight->homes) : std::span<const mid::Weight::Home>())
        hash.add(home.bytes, home.tile);
      values_.add(hash.value());
    }
  }

  std::uint64_t of(const mid::Compute& compute) const {
    const KernelCall& call = compute.call;
    Hash hash;
    hash.add(0, call.kernel, call.dtype, call.function, call.fusion, call.ends_fusion,
             call.parameter == 1, compute.first_column.has_value());
    static_assert(std::has_unique_object_representations_v<Window>);
    hash.add(std::as_bytes(std::span(compute.windows)));
    for (int i = 0; i < kMostOperands; ++i)
      hash.add(call.operands[i].form, compute.values[i] ? values_[*compute.values[i]] : 0);
    return hash.value();
  }
  std::uint64_t of(const mid::Conversion& conversion) const {
    Hash hash;
    add(hash.add(1, options_.most_fragments, values_[conversion.to]), *conversion.from,
        values_read(*conversion.from));
    return hash.value();
  }
  std::uint64_t of(const mid::Fetch& fetch) const {
    return Hash().add(2, values_[fetch.from], fetch.skips_own_shares).value();
  }

 private:
  void add(Hash& hash, const mid::View& view, const std::vector<ValueId>& read) const {
    hash.add(view.step.index());
    match(
        view.step,
        [&](ValueId id) { hash.add(values_[id], std::ranges::find(read, id) - read.begin()); },
        [&](const mid::View::Remap& remap) {
          hash.add(remap.map.shape, remap.map.strides, remap.map.offset);
        },
        [&](const mid::View::Rows& rows) { hash.add(rows.width, rows.starts, rows.ends); },
        [&](const mid::View::Join& join) { hash.add(join.ends); },
        [&](const graph::BlockTable& table) { hash.add(table.block, table.starts); });
    for (const mid::ViewPtr& operand : view.operands) add(hash, *operand, read);
  }

  const Options& options_;
  IdVector<ValueId, std::uint64_t> values_;
};

Part summarize(const Program& program) {
  Part part;
  const int tiles = program.target.tiles;
  for (const Step& step : program.steps) {
    if (const auto* exchange = std::get_if<Exchange>(&step.work)) {
      part.load = load_of(program, *exchange);
      part.moving = moving_sends_of(program, *exchange);
      continue;
    }
    TileCycles& cycles = part.load.empty() ? part.before : part.after;
    cycles.resize(tiles);
    for (const Call& entry : std::get<Compute>(step.work).calls)
      cycles[index_of(entry.tile)] +=
          static_cast<std::int32_t>(price(entry.call, program.target.machine).cycles);
  }
  for (const Buffer& buffer : program.buffers) {
    if (buffer.kind != Buffer::Kind::kStaging) continue;
    part.staging_bytes.resize(tiles);
    part.staging_bytes[index_of(buffer.tile)] += static_cast<std::int32_t>(buffer.bytes);
  }
  return part;
}

/// Roughly in units of the time that one short transfer takes to lower.
std::int64_t work_in(const Program& program) {
  constexpr std::int64_t kDestinationsInAUnit = 8;
  std::int64_t work = std::ssize(program.buffers);
  for (const Step& step : program.steps) {
    work += match(
        step.work, [](const Compute& compute) { return std::ssize(compute.calls); },
        [](const Exchange& e) {
          return std::ssize(e.transfers) + std::ssize(e.destinations) / kDestinationsInAUnit;
        });
  }
  return work;
}

template <class Item>
void add_to(std::vector<Item>& total, const std::vector<Item>& more) {
  total.resize(std::max(total.size(), more.size()));
  for (std::size_t i = 0; i < more.size(); ++i) total[i] += more[i];
}

struct OpCost {
  std::vector<const Part*> parts;
  TileCycles patching;
  std::optional<Cycles> phase;
};

std::vector<Cycles> time_ops(const mid::Program& plan, const std::vector<OpCost>& costs,
                             CostModel model) {
  Ledger ledger(plan.target.tiles, costs.size());
  const bool joins_often = model == CostModel::kPerFragment;
  for (const Loop& loop : with_straight_stretches(plan.loops, costs.size())) {
    if (plan.prompt && loop.first == plan.main_ops()) ledger.barrier(0, 0);
    const bool has_barrier =
        joins_often || std::any_of(costs.begin() + loop.first, costs.begin() + loop.end,
                                   [](const OpCost& cost) { return cost.phase.has_value(); });
    // Every iteration but the first starts as the second does.
    for (const int times : {1, loop.count - 1}) {
      for (std::uint32_t op = loop.first; op < loop.end && times > 0; ++op) {
        for (const Part* part : costs[op].parts)
          ledger.work(op, part->before, has_barrier ? 1 : times);
        ledger.work(op, costs[op].patching);
        if (costs[op].phase) ledger.barrier(op, *costs[op].phase, times);
        for (const Part* part : costs[op].parts)
          ledger.work(op, part->after, has_barrier ? 1 : times);
        if (joins_often) ledger.barrier(op, 0, times);
      }
    }
  }
  return std::move(ledger).finish();
}

}  // namespace

Cycles weighted_cycles(const mid::Program& plan, std::span<const Cycles> by_op) {
  const auto prompt = by_op.begin() + plan.main_ops();
  return std::accumulate(by_op.begin(), prompt, Cycles{0}) +
         std::accumulate(prompt, by_op.end(), Cycles{0}) / mid::kStepsForEachChunk;
}

std::int64_t Estimate::deliveries() const {
  std::int64_t total = 0;
  for (const Phase& phase : phases) total += phase.deliveries;
  return total;
}

template <class Lower>
const Part& Estimator::find(std::uint64_t key, Lower lower) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
  }
  const Program program = lower();
  Part part = summarize(program);
  const std::lock_guard lock(mutex_);
  const auto [entry, fresh] = known_.try_emplace(key, std::move(part));
  if (fresh) work_done_ += work_in(program);
  return entry->second;
}

Estimate Estimator::estimate(const mid::Program& plan, const Options& options) {
  const auto zero_padded = find_zero_padded(plan);
  const Keys keys(plan, zero_padded, options);
  Estimate result;
  result.row_bytes.resize(plan.target.tiles);
  std::vector<OpCost> costs(plan.ops.size());
  std::vector<std::vector<std::int32_t>> staging(plan.ops.size());
  for (std::size_t op = 0; op < plan.ops.size(); ++op) {
    Hash phase_key;
    Load load;
    std::vector<MovingWeight> weights;
    const auto add = [&](std::uint64_t key, auto work) {
      const Part& part = find(key, [&] {
        return lower_alone(plan, {work, {}}, zero_padded, options);
      });
      costs[op].parts.push_back(&part);
      phase_key.add(key);
      add_to(load, part.load);
      if (!part.moving.empty()) weights.push_back({part.moving, part.load});
      add_to(staging[op], part.staging_bytes);
    };
    match(
        plan.ops[op].work, [&](const mid::Compute& compute) { add(keys.of(compute), compute); },
        [&](const mid::Move& move) {
          for (const auto& conversion : move.conversions)
            add(keys.of(conversion), mid::Move{{conversion}, {}});
          for (const auto& fetch : move.fetches) add(keys.of(fetch), mid::Move{{}, {fetch}});
        });
    if (load.empty()) continue;
    costs[op].phase = phase_cycles(load, plan.target.machine, model_);
    if (model_ == CostModel::kPayload) costs[op].patching = patching_before(load, weights, rules_);
    std::int64_t deliveries = 0;
    for (std::size_t tile = 0; tile < load.size(); ++tile) {
      result.row_bytes[tile] += row_bytes(load[tile]);
      deliveries += load[tile].total().receives;
    }
    result.phases.push_back({op, loop_around(plan.loops, op).count, phase_key.value(),
                             largest_payload_bytes(load), most_fragments(load), deliveries,
                             *costs[op].phase});
  }
  result.by_op = time_ops(plan, costs, model_);
  result.cycles =
      std::accumulate(result.by_op.begin(), result.by_op.begin() + plan.main_ops(), Cycles{0});
  result.weighted_cycles = weighted_cycles(plan, result.by_op);
  result.tensor_bytes = mid::peak_bytes(plan, staging);

  // Going over a plan costs a little for each operator, and for each tile in it.
  const std::lock_guard lock(mutex_);
  work_done_ += std::ssize(plan.ops) * (100 + plan.target.tiles / 4);
  return result;
}

}  // namespace tw::ipu::low
