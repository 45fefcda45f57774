#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "targets/ipu21/package/notes.h"
#include "targets/ipu21/package/problem.h"
#include "targets/ipu21/target/kernel.h"

namespace tw::ipu {

/// Where a tensor's blocks lie in SRAM.
struct Binding {
  struct Shard {
    Tile tile;
    Address address;
    Index3 origin;
    Index3 extent;
  };
  DType dtype = DType::kF32;
  Order order = Order::kRows;
  Index3 shape = {};
  std::vector<Shard> shards;

  ShardFormat format(const Shard& shard) const { return {dtype, order, shard.extent}; }
};

struct TileCall {
  Tile tile;
  KernelCall call;
};

/// Kernel calls, in order of tile and then of execution.
struct ComputeStep {
  std::vector<TileCall> calls;
  /// The scale of a cast's result, or of an FP8 product: one for each iteration, or one for all.
  std::vector<std::int8_t> scales = {};

  int scale(int iteration) const { return scales.empty() ? 0 : scales[iteration % scales.size()]; }
};

struct ExchangeStep {
  /// A row in a tile's SRAM. A tile with no words sits the phase out.
  struct RowSite {
    Address address = 0;
    std::uint32_t words = 0;
    std::vector<Patch> patches = {};
    /// The words to set because other phases use the same copy of the row.
    std::vector<Patch> sharing_patches = {};
    Patcher patcher = Patcher::kSupervisor;
    /// Register m6 holds this many bytes for each iteration so far.
    std::int32_t base_step = 0;
    /// Whether OUTGOING_BASE is m6 on entry, or zero.
    bool enters_moving = false;

    Address moving_base(int iteration) const { return static_cast<Address>(base_step) * iteration; }
    Address entry_base(int iteration) const { return enters_moving ? moving_base(iteration) : 0; }
  };
  std::vector<RowSite> rows;
  /// What the rows were asked to do, kept so that they can be checked. The simulator ignores it.
  Traffic traffic;
};

struct Step {
  std::variant<ComputeStep, ExchangeStep> work;
  std::string origin;  // The ONNX node.
};

/// Steps [first, end) run `count` times.
struct Loop {
  std::uint32_t first = 0;
  std::uint32_t end = 0;
  std::int32_t count = 1;
};

/// Cuts steps [0, steps) into `loops`, which are in order, and the stretches between them.
std::vector<Loop> with_straight_stretches(const std::vector<Loop>& loops, std::size_t steps);
/// The loop that holds `step`, or else that step alone, run once.
Loop loop_around(const std::vector<Loop>& loops, std::uint32_t step);

/// Calls `visit(step, iteration)` in the order of execution.
template <class Visit>
void for_each_execution(const std::vector<Loop>& loops, std::size_t steps, Visit visit) {
  for (const Loop& loop : with_straight_stretches(loops, steps)) {
    for (int iteration = 0; iteration < loop.count; ++iteration) {
      for (std::uint32_t step = loop.first; step < loop.end; ++step) visit(step, iteration);
    }
  }
}

/// Each version only added kernels and optional fields, so the earlier ones read as they are.
inline constexpr std::uint32_t kPackageVersion = 4;

/// What the tiles of a chip run from one start.
struct Program {
  /// First what the chip before has `sent`, and then what the host writes.
  std::vector<Binding> inputs;
  std::vector<Step> steps;
  std::vector<Loop> loops;
  /// For each input that the host writes, an index among the host program's outputs.
  std::vector<std::int32_t> from_host = {};
  /// What crosses the link to the next chip, after the last step.
  std::vector<Binding> sent = {};

  std::size_t received() const { return inputs.size() - from_host.size(); }
};

/// The cache of a decoder, which stays in SRAM from one run to the next.
struct CacheSize {
  std::int32_t sequences = 1;
  std::int32_t capacity = 0;  // In tokens, of each sequence.

  bool operator==(const CacheSize&) const = default;
};

/// All that one chip is loaded with. For a decoder, its own program is a step, which takes one
/// token of each sequence.
struct Chip : Program {
  /// Bytes of `image` that the loader puts in a tile's SRAM: weights and rows.
  struct Segment {
    Tile tile;
    Address address;
    std::uint32_t bytes;
    std::uint64_t offset;
    std::int32_t weight = -1;  // An index into `weight_names`, or -1 for rows.
    std::int32_t layers = 1;   // Equal slices, one for each iteration of a Repeat.
  };
  /// A tensor of the model that can be read once `step` has run. It has a name for each iteration.
  struct Probe {
    std::uint32_t step;
    std::vector<std::string> names;
    Binding binding;
    /// If not zero, the model has so many images, with the columns as their second axis.
    std::int32_t images = 0;
  };

  /// A weight with values too small for float16. Loading these segments over it rounds those values
  /// the other way, which shows whether their lost digits matter.
  struct TinyWeight {
    std::uint32_t step;  // Of the first kernel that reads it.
    std::int32_t iteration;
    bool has_many;
    std::vector<Segment> misrounded;
  };

  Target target;
  Cycles estimated_cycles = 0;
  /// The most that each tile holds at once, with rows and reserved memory.
  std::vector<std::uint32_t> tile_bytes;
  std::vector<Probe> probes;

  std::vector<Segment> segments;
  std::vector<std::string> weight_names;
  std::vector<TinyWeight> tiny_weights;
  std::string image;

  /// A decoder's second program, which adds a chunk of each sequence to the cache and gives no
  /// result. Its inputs have the rows of a step's for each token, in the order [sequence][token].
  std::optional<Program> prompt;
  /// Early packages have none.
  std::optional<Notes> notes;
};

/// A compiled model: all that the simulator needs, and nothing of the compiler.
struct Package {
  struct Output {
    std::string name;
    TensorType type;
    std::int32_t host_index = -1;  // Among the host program's outputs, or -1 if `binding` holds it.
    Binding binding = {};
    std::int32_t chip = 0;
  };
  struct Decoding {
    CacheSize cache;
    std::int32_t chunk_tokens = 0;
    /// On the last chip: for each sequence, the largest logit of a step and its token.
    Binding choices = {};
  };

  /// Of the file that it was read from, which tells what its compiler got wrong.
  std::uint32_t version = kPackageVersion;
  /// In the order in which an inference passes through them. They have one target.
  std::vector<Chip> chips;
  DType precision = DType::kF32;
  /// In an FP8 package, the products that are not in FP8.
  std::vector<std::string> f16_products;
  /// The multiply-adds of the model's products. Early packages do not say.
  std::optional<double> multiplies;

  /// A serialized graph from the model's inputs to the chips', then any outputs that the host
  /// makes.
  std::string host_program;
  /// The whole model as a serialized graph, if the device has to compute some of its float64.
  /// Each run is compared with that.
  std::string float64_model;
  /// Inputs of the model whose defaults were compiled in.
  std::vector<std::string> defaulted_inputs;
  std::vector<Output> outputs;
  std::optional<Decoding> decoding;

  const Target& target() const { return chips[0].target; }
};

/// As the tiles store them, padding included.
std::int64_t bytes_of(std::span<const Binding> bindings);
/// With the links.
Cycles estimated_cycles(const Package& package);

/// How many values the step rounds. A product rounds its sums after each strip of inner values.
std::int64_t roundings_in(const ComputeStep& step);
/// Whether it is so quick to simulate that any underflow is worth a second run.
bool is_small_inference(const Program& program);

/// Throws Error for a table that points outside the package, the tiles or their SRAM. The rules of
/// the machine are the simulator's to enforce.
void check(const Package& package);
void check(const Chip& chip);

/// The bytes of a .twp file. Equal packages give equal bytes.
std::string encode(const Package& package);
/// Throws Error for anything but a whole, undamaged package of a version that we know.
Package decode(std::string_view bytes);

/// The problem and rows of every exchange phase, numbered in program order from chip to chip. A
/// decoder's programs for prompts come last.
struct ExchangeExport {
  Problem problem;
  std::vector<PhaseRows> rows;
};
ExchangeExport export_exchanges(const Package& package);

}  // namespace tw::ipu
