#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/graph.h"
#include "support/error.h"
#include "targets/ipu21/mid/choices.h"
#include "targets/ipu21/mid/layout.h"
#include "targets/ipu21/mid/view.h"
#include "targets/ipu21/package/package.h"
#include "targets/ipu21/target/kernel.h"

/// The plan: each value's precision, owners and element order, each operator's kernel and grid,
/// and the conversions between them. It knows no addresses and no single transfers.
namespace tw::ipu::mid {

/// A program that needs more of a tile's memory than there is. A leaner plan may still fit.
class DoesNotFit : public Error {
 public:
  using Error::Error;
};

using BytesByName = std::map<std::string, std::int64_t>;
/// For such an error: a line for each of the largest few, which ends in `where`.
std::string notes_on_largest(const BytesByName& sizes, std::string_view where);

/// The scale of an FP8 tensor in each iteration of its Repeat, or one for all.
using Scales = std::vector<std::int8_t>;

/// Makes a convolution's weights [filters, channels, taps] into [taps, filters, `merged` x
/// channels]: so many neighbouring groups become one, with zeros for each other's channels.
struct MergedGroups {
  std::int64_t filters = 0;  // In one group.
  std::int64_t merged = 1;
};

/// A tensor of the model, and what to make of it. The search plans often, so that waits for emit.
struct Constant {
  std::vector<Tensor> layers;               // One for each iteration of its Repeat, or one for all.
  std::vector<Strided> maps = {};           // To apply one after another.
  Scales scales = {};                       // Empty unless it is to be FP8.
  std::optional<MergedGroups> groups = {};  // After the maps.
};

/// Constant data that stays in SRAM.
struct Weight {
  /// Part of a cell's bytes, kept on whichever tile had room.
  struct Home {
    int cell;
    std::int64_t offset;
    std::int64_t bytes;
    Tile tile;
    /// Where it starts in that tile's share, which may span several cells.
    std::int64_t share_offset;
  };
  Constant data;
  /// Empty if each cell lives on its owners. Otherwise only a Fetch can read the weight.
  std::vector<Home> homes;
  /// Kernels write it, and it keeps that from one run to the next. It starts as zeros.
  bool is_state = false;
};

struct Value {
  std::string name;
  DType dtype;
  Layout layout;
  std::optional<Weight> weight = {};
  /// It is zeroed before its loop, so the Move that fills it has no padding to clear.
  bool keeps_padding = false;
};

/// Fills `to` with the elements of a view.
struct Conversion {
  ValueId to;
  ViewPtr from;
};

/// Fills `to` from the homes of a weight that has the same layout.
struct Fetch {
  ValueId to;
  ValueId from;
  /// Each home is on a tile of its cell, which does not get that share since it has it.
  bool skips_own_shares = false;
};

/// Transfers that do not depend on each other, and so share an exchange phase.
struct Move {
  std::vector<Conversion> conversions;
  std::vector<Fetch> fetches;
};

/// A kernel on every tile that owns a cell of the result, using the cells which that tile holds.
struct Compute {
  KernelCall call;  // Without extents or addresses.
  std::array<std::optional<ValueId>, kMostOperands> values = {};
  /// The model's name for the result in each iteration, if it is one of the model's tensors.
  std::vector<std::string> names = {};
  /// Of a cast's result, or of an FP8 product.
  Scales scales = {};
  /// For each part of the result's rows, if the kernel slides a window.
  std::vector<Window> windows = {};
  /// If not zero, `names` are of so many images, which have the columns as their second axis.
  std::int32_t images = 0;
  /// For a cast of only some columns, the first of those. It takes a call for each row.
  std::optional<std::int64_t> first_column = {};
};

inline constexpr Operand kFullOperand{Operand::Form::kFull};

struct Op {
  std::variant<Move, Compute> work;
  graph::Origin origin;
  std::string name = {};  // Of its operator, in questions.
};

/// What a program has from the chip before it, and what it passes on to the next.
struct LinkEnds {
  std::vector<ValueId> received;  // The first of its inputs.
  std::vector<ValueId> sent;
};

/// How many of a graph's first inputs and outputs are those.
struct LinkCounts {
  std::size_t received = 0;
  std::size_t sent = 0;
};

struct Program {
  Target target;
  DType precision = DType::kF32;
  IdVector<ValueId, Value> values;
  std::vector<Op> ops;
  std::vector<Loop> loops;       // Over `ops`.
  std::vector<ValueId> inputs;   // In the order of the graph's.
  std::vector<ValueId> outputs;  // What the host reads.
  LinkEnds links;
  std::vector<Decision> decisions;

  /// A decoder's second program, whose operators and inputs follow those of its step.
  struct Prompt {
    std::size_t loop;  // An empty loop stands where it starts, and nothing is merged across that.
    std::size_t first_input;
    LinkEnds links = {};
  };
  /// Any outputs are then the logits, and each sequence's likeliest token.
  std::optional<Prompt> prompt;

  /// The outputs and both ends of the links. In a full pipeline a chip receives while it sends, so
  /// those two cannot share memory.
  std::vector<ValueId> alive_at_end() const;

  /// How many operators come before the prompt's.
  std::uint32_t main_ops() const {
    return prompt ? loops[prompt->loop].first : static_cast<std::uint32_t>(ops.size());
  }
};

/// A search weighs a decoder's two programs as if so many steps ran for each chunk of a prompt.
inline constexpr int kStepsForEachChunk = 32;

/// What is planned beside a decoder's step.
struct Decoding {
  CacheSize cache;
  std::int32_t chunk_tokens = 0;
  /// The same graph as the step's, for a chunk of each sequence.
  graph::Graph prompt = {};
  LinkCounts links = {};
};

struct ProductScales {
  /// Without `left`, only the weight is stored in FP8, and the arithmetic is F16.
  Scales left, right;
  /// FP8 would cost too much accuracy here.
  bool spoiled = false;
};
/// By the name of the product.
using Calibration = std::map<std::string, ProductScales>;

class GridShortlists;

struct Options {
  DType precision = DType::kF32;
  /// The share of the memory left by weights that one matrix product may take on a tile.
  double scratch_share = 0.6;
  /// How often a product that needs more may be halved, to run in passes.
  int most_halvings = 0;
  /// Answers that replace the planner's own, where they are possible.
  Choices choices = {};
  /// Under FP8, a product that has no scales here runs in F16.
  const Calibration* calibration = nullptr;
  GridShortlists* shortlists = nullptr;
  /// Those of the `choices` that are the user's.
  const Choices* pinned = nullptr;
  const Decoding* decoding = nullptr;
  LinkCounts links = {};
};

/// Whether the planner takes the operator as it is. A fused one that is not named here is
/// decomposed.
bool supports(const graph::Op& op);

/// Whether FP8 could speed the convolution up: its panels hold twice the channels of F16's.
bool fills_fp8_panels(const graph::Conv& op, const Shape& weights);

/// Whether a MatMul, a Conv or an Attention takes its operands in F32, whatever the precision. A
/// wide MatMul of narrow operands has only its sums so.
bool has_wide_operands(const graph::Graph& graph, const graph::Node& product);

/// Throws DoesNotFit if the graph's weights, with its cache, are more than so many chips can hold.
void check_weights_fit(const graph::Graph& graph, const Target& target, int chips, DType precision,
                       const CacheSize& cache);

/// Whether it is a CachedAttention, or a Repeat with one.
bool writes_cache(const graph::Node& node);

/// Throws Error for an operator that the device cannot run.
Program plan(const graph::Graph& graph, const Target& target, const Options& options);

/// The call, with its extents, on the tile that holds these cells of its operands.
KernelCall sized_call(const Program& program, const Compute& compute,
                      const std::array<int, kMostOperands>& cells);

std::vector<ValueId> values_read(const Op& op);
std::vector<ValueId> values_written(const Op& op);

void verify(const Program& program);
void print(std::ostream& out, const Program& program);

}  // namespace tw::ipu::mid
