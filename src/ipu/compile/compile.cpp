#include "ipu/compile/compile.h"

#include <algorithm>
#include <ostream>
#include <sstream>

#include "graph/serialize.h"
#include "ipu/emit/emit.h"
#include "passes/passes.h"

namespace tw::ipu {
namespace {

/// Runs, dumps, then verifies. The dump is that of the stage's last run, also after a failure.
class Stages {
 public:
  explicit Stages(const CompileOptions& options) : options_(options) {}
  Stages(const Stages&) = delete;
  Stages& operator=(const Stages&) = delete;
  ~Stages() {
    if (options_.dump) *options_.dump << dump_.view();
  }

  /// `context` is what the stage's `print` and `verify` take besides its result.
  template <class Work, class... Context>
  auto run(std::string_view stage, Work work, const Context&... context) {
    if (options_.progress) options_.progress(stage);
    try {
      auto result = work();
      using emit::print, emit::verify;  // A Package is not in that stage's namespace.
      if (stage == options_.dump_stage) {
        dump_ = {};
        print(dump_, result, context...);
      }
      verify(result, context...);
      return result;
    } catch (const InternalError& error) {
      throw InternalError(fmt::format("in stage {}: {}", stage, error.what()));
    }
  }

 private:
  const CompileOptions& options_;
  std::ostringstream dump_;
};

emit::Interface interface_of(const graph::Graph& model, const passes::Partition& partition) {
  emit::Interface interface {
    graph::serialize(partition.host), {}
  };
  for (std::size_t i = 0; i < model.outputs.size(); ++i) {
    const auto [on_host, index] = partition.results[i];
    interface.outputs.push_back(
        {model.outputs[i].name, model.type(model.outputs[i].value), on_host ? index : -1});
  }
  return interface;
}

/// The estimate, but no more than there is, as long as sharing rows might close the gap.
std::vector<std::int64_t> initial_row_room(const low::Program& program) {
  constexpr std::int64_t kMostSavedBySharing = 8;
  std::vector<std::int64_t> bytes = low::estimate_row_bytes(program);
  for (std::int64_t& room : bytes) {
    if (room <= kMostSavedBySharing * kMostRowBytes) room = std::min(room, kMostRowBytes);
  }
  return bytes;
}

Package compile_with(Stages& stages, const graph::Graph& graph, const emit::Interface& interface,
                     const CompileOptions& options, const mid::Options& planning,
                     const low::Options& lowering) {
  const Target& target = options.target;
  const auto plan = stages.run("mid", [&] { return mid::plan(graph, target, planning); });
  const auto program = stages.run("low", [&] { return low::lower(plan, lowering); });

  // Placement leaves room for the rows, whose size is known only once addresses are. So it starts
  // from an estimate, and tries again with more if a tile's rows outgrow their elements.
  for (auto row_bytes = initial_row_room(program);;) {
    const auto placement = stages.run(
        "place", [&] { return place::place(program, plan, row_bytes); }, program, plan);
    const auto schedule = stages.run(
        "exchange", [&] { return exchange::schedule(program, placement, options.exchange); },
        program);
    const auto found = exchange::row_bytes(schedule);
    if (std::ranges::equal(found, placement.rows_end, std::less_equal(), place::rows_end_for)) {
      return stages.run("emit",
                        [&] { return emit::emit(plan, program, placement, schedule, interface); });
    }
    for (int tile = 0; tile < target.tiles; ++tile) {
      // Sharing starts only once a tile has all the room there is, so try that before giving up.
      const std::int64_t wanted = std::max(row_bytes[tile], found[tile] + found[tile] / 32);
      row_bytes[tile] = placement.rows_end[tile] < kInterleavedStart
                            ? std::min(wanted, kMostRowBytes)
                            : std::max(row_bytes[tile], found[tile]);
    }
  }
}

}  // namespace

DType own_precision(const graph::Graph& model) {
  std::int64_t halves = 0;
  for (const graph::Value& value : model.values) {
    if (is_float(value.type.dtype))
      halves += value.type.dtype == DType::kF16 ? value.type.count() : -value.type.count();
  }
  return halves > 0 ? DType::kF16 : DType::kF32;
}

Package compile(const graph::Graph& model, const CompileOptions& options) {
  const Target& target = options.target;
  require(target.tiles >= kFewestTiles && target.tiles <= kChipTiles,
          "cannot use {} tiles; give a count from {} to {}", target.tiles, kFewestTiles,
          kChipTiles);
  Stages stages(options);
  emit::Interface interface;
  const auto graph = stages.run("graph", [&] {
    const auto partition =
        passes::split_host(passes::simplify(passes::recognize(passes::simplify(model))));
    mid::check_weights_fit(partition.device, target, options.precision);
    interface = interface_of(model, partition);
    return passes::roll_layers(passes::merge_projections(partition.device));
  });

  // A model that does not fit gets leaner and slower plans: shorter rows, and products that are
  // smaller or run in passes.
  constexpr std::array<std::pair<double, int>, 5> kSharesAndHalvings{
      {{0.6, 0}, {0.3, 0}, {0.6, 4}, {0.4, 5}, {0.25, 6}}};
  constexpr int kAttempts = 6;
  low::Options lowering;
  for (std::size_t attempt = 1, leanness = 0;; ++attempt) {
    const auto [share, halvings] = kSharesAndHalvings[leanness];
    try {
      return compile_with(stages, graph, interface, options, {options.precision, share, halvings},
                          lowering);
    } catch (const mid::DoesNotFit& error) {
      if (!dynamic_cast<const place::RowsDoNotFit*>(&error)) ++leanness;
      if (attempt == kAttempts || leanness == kSharesAndHalvings.size()) throw;
      lowering.most_fragments /= 3;
    }
  }
}

}  // namespace tw::ipu
