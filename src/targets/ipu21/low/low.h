#pragma once

#include <iosfwd>
#include <variant>
#include <vector>

#include "targets/ipu21/mid/mid.h"

/// The program tile by tile: buffers, kernel calls and transfers, without addresses or times.
namespace tw::ipu::low {

enum class BufferId : std::uint32_t {};

struct Buffer {
  enum class Kind : std::uint8_t { kScratch, kStaging, kInput, kWeight };
  Kind kind = Kind::kScratch;
  Tile tile{};
  mid::ValueId value{};  // What it holds part of.
  std::int64_t bytes = 0;
  /// A weight of a Repeat holds `bytes` for each layer, one after another.
  int layers = 1;
  int cell = 0;  // Of the value, unless it holds the homes of a weight.

  bool is_state = false;  // It is placed as a weight is, but kernels write it.

  bool operator==(const Buffer&) const = default;
  bool is_temporary() const { return kind == Kind::kScratch || kind == Kind::kStaging; }
  std::int64_t layer_stride() const { return layers > 1 ? round_up(bytes, kPanelBytes) : 0; }
  std::int64_t total_bytes() const { return layer_stride() * (layers - 1) + bytes; }
};

struct Ref {
  BufferId buffer{};
  std::uint32_t offset = 0;

  auto operator<=>(const Ref&) const = default;
};

/// Each operand's address is an offset into its buffer.
struct Call {
  Tile tile;
  KernelCall call;
  std::array<BufferId, kMostOperands> buffers = {};

  bool operator==(const Call&) const = default;
};

struct Compute {
  std::vector<Call> calls;
  mid::Scales scales = {};
};

struct Transfer {
  Ref source;
  std::int32_t words;
  std::uint32_t first_destination;
  std::uint32_t destination_count;

  bool operator==(const Transfer&) const = default;
};

/// No transfer reads or writes what another writes.
struct Exchange {
  std::vector<Transfer> transfers;
  std::vector<Ref> destinations;

  bool operator==(const Exchange&) const = default;
  std::span<const Ref> destinations_of(const Transfer& transfer) const {
    return std::span(destinations).subspan(transfer.first_destination, transfer.destination_count);
  }
};

struct Step {
  std::variant<Compute, Exchange> work;
  graph::Origin origin;
};

struct Program {
  Target target;
  IdVector<BufferId, Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Loop> loops;  // Over `steps`.
  /// For each value of the plan, a buffer for each entry of its owners, or for each of its homes.
  IdVector<mid::ValueId, std::vector<BufferId>> shards;
  /// For each operator of the plan, the number of steps up to its end.
  std::vector<std::uint32_t> op_ends;
  /// For each tile, the code that the memory reserved for it cannot hold. It lies beside the rows.
  std::vector<std::int64_t> extra_code_bytes;
};

struct Options {
  /// A shard that would arrive in more pieces than this is received as the senders store it, and
  /// rearranged by local copies. That takes longer, but shortens the rows.
  std::int64_t most_fragments = 4096;
};

Program lower(const mid::Program& plan, const Options& options);

/// For each value, whether its padding is known to hold zeros.
IdVector<mid::ValueId, bool> find_zero_padded(const mid::Program& plan);
/// The steps of one operator over the plan's values, with buffers only for those that it uses.
Program lower_alone(const mid::Program& plan, const mid::Op& op,
                    const IdVector<mid::ValueId, bool>& zero_padded, const Options& options);

void verify(const Program& program);
void print(std::ostream& out, const Program& program);

}  // namespace tw::ipu::low
