#include "readers.h"

#include <algorithm>

#include "driver/files/tensor_files.h"
#include "driver/ipu21/ipu_program.h"
#include "graph/serialize.h"
#include "import/hub/gguf_model.h"
#include "import/onnx/model.h"
#include "io/npy.h"
#include "io/npz.h"
#include "passes/passes.h"
#include "reference/interpreter.h"
#include "report/swimlane_file.h"
#include "report/swimlane_summary.h"
#include "support/error.h"
#include "support/files.h"
#include "targets/ipu21/audit/audit.h"
#include "targets/ipu21/compile/plan_file.h"
#include "targets/ipu21/exchange/relocation.h"
#include "targets/ipu21/package/exchange_files.h"
#include "targets/ipu21/sim/check_rows.h"

namespace tw::fuzz {
namespace {

using Path = std::filesystem::path;

// Larger work is allowed, but would only slow the search.
constexpr std::int64_t kFewElements = 1 << 16;
constexpr std::int64_t kFewTiles = 64;
constexpr std::int64_t kFewIterations = 16;

bool is_small(const graph::Graph& graph) {
  std::int64_t elements = 0;
  for (const graph::Value& value : graph.values) {
    Shape shape = value.type.shape;
    std::ranges::replace(shape, 0, 1);  // An empty tensor may have a long axis.
    elements += element_count(shape);
  }
  return elements <= kFewElements;
}

bool is_small(const ipu::Traffic& traffic, int tiles) {
  std::int64_t words = 0;
  for (const ipu::Transfer& transfer : traffic.transfers)
    words += std::int64_t{transfer.words} * transfer.destination_count;
  return tiles <= kFewTiles && traffic.iterations <= kFewIterations && words <= 8 * kFewElements;
}

/// What we made ourselves must not be refused.
template <class Work>
void must_pass(Work work) {
  try {
    work();
  } catch (const Error& error) {
    throw InternalError(error.what());
  }
}

}  // namespace

void try_model(const Path& path) {
  const onnx::Model model(path);
  model.outputs();
  graph::Dimensions dimensions;
  for (const graph::InputSpec& input : model.inputs()) {
    if (!input.dimensions) continue;
    for (const auto& dimension : *input.dimensions) {
      if (!dimension.symbol.empty()) dimensions[dimension.symbol] = 2;
    }
  }
  const graph::Graph imported = model.import(graph::resolve(model.inputs(), dimensions, {}),
                                             {kFewElements, 16 * kFewElements});
  graph::verify(imported);
  if (!is_small(imported)) return;
  const passes::Partition partition =
      passes::split_host(passes::legalize(imported, [](const graph::Op& op) {
        return role_of(op) != graph::Role::kLayer || std::holds_alternative<graph::MatMul>(op) ||
               std::holds_alternative<graph::Softmax>(op);
      }));
  graph::verify(passes::roll_layers(passes::merge_projections(
      passes::keep_range(partition.device, DType::kF32), reference::evaluate)));
  must_pass([&] { graph::deserialize(graph::serialize(partition.host)); });
  reference::run(imported, in_input_order(imported, seeded_inputs(imported)));
}

void try_arrays(const Path& path) {
  const auto convert = [](const Tensor& tensor) {
    conform({{"x", is_float(tensor.dtype()) ? DType::kF16 : DType::kI32, {}}}, {{"x", tensor}});
  };
  if (!NpzFile::is_one(path)) return convert(read_npy(path));
  NpzFile archive(path);
  for (const std::string& name : archive.names()) convert(archive.read(name));
}

void try_gguf(const Path& path) {
  const hub::Checkpoint checkpoint = hub::read_gguf_checkpoint(path);
  must_pass([&] { graph::verify(checkpoint.decoder->step(2, 1)); });
  checkpoint.decoder->at_positions(std::array{checkpoint.context - 1});
  for (const auto& [name, matrix] : checkpoint.matrices) matrix.bytes();
}

void try_package(const Path& path) {
  ipu::Package package = read_package(path);
  const auto is_long = [](const ipu::Loop& loop) { return loop.count > kFewIterations; };
  for (const ipu::Chip& chip : package.chips) {
    if (chip.target.tiles > kFewTiles || std::ranges::any_of(chip.loops, is_long)) return;
  }
  IpuProgram program(std::move(package));
  if (!is_small(program.host_program())) return;
  // A fault in one of these must not keep the others from being tried.
  const auto attempt = [](auto work) {
    try {
      work();
    } catch (const Error&) {
    }
  };
  attempt([&] { ipu::export_exchanges(program.package()); });
  attempt([&] { ipu::audit::audit(program.package(), program.profile().timing); });
  program.run(seeded_inputs(program.host_program()),
              {.probe = [](const std::string&, const Tensor&) {}, .progress = {}});
}

void try_problem(const Path& path) {
  const ipu::Problem problem = ipu::read_problem(path);
  for (const ipu::Traffic& traffic : problem.phases) {
    if (!is_small(traffic, problem.tiles)) continue;
    const auto scheduled =
        ipu::exchange::schedule_phase(traffic, problem.tiles, {.most_attempts = 2});
    must_pass([&] { ipu::sim::check_rows(traffic, scheduled.rows); });
  }
}

void try_rows(const Path& path) {
  const ipu::Problem problem = ipu::read_problem(path);
  const std::vector<ipu::PhaseRows> rows = ipu::read_rows(path, problem);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (is_small(problem.phases[i], problem.tiles))
      ipu::sim::check_rows(problem.phases[i], rows[i]);
  }
}

void try_plan(const Path& path) {
  const ipu::Plan plan = ipu::parse_plan(read_gzip_or_plain(path, ipu::kLargestPlanFile));
  must_pass([&] {
    const ipu::Plan again = ipu::parse_plan(ipu::to_json(plan));
    require(again.choices == plan.choices && again.most_fragments == plan.most_fragments,
            "a plan changes when it is saved");
  });
}

void try_swimlane(const Path& path) {
  const trace::CriticalPath chain = trace::summarize(trace::read_swimlane(path)).critical_path;
  invariant(std::min({chain.kernel, chain.setup, chain.waiting, chain.total()}) >= 0,
            "a part of the critical path is negative");
}

}  // namespace tw::fuzz
