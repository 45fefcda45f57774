#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "targets/ipu21/package/package.h"
#include "targets/ipu21/target/pipeline.h"

/// What a package spends on setup, from its own rows and a run of the simulator's clock.
namespace tw::ipu::audit {

struct PatchTrace {
  Patch patch;
  std::int32_t bytes_per_layer;  // How far the address that is really sent from moves.
  /// The weight that it follows; empty if it holds a fixed address still against a moving base.
  std::string tensor;
};

/// What one tile's row sends.
struct RowAudit {
  Tile tile;
  int moving_words = 0;  // Words of the row that hold an address.
  int stationary_words = 0;
  int transitions = 0;  // Between the two kinds, in time order.
  int messages = 0;
  int moving_messages = 0;
  int patched_messages = 0;
  int base_switches = 0;
  bool uses_base = false;
  std::string_view why_no_base = {};
  std::vector<PatchTrace> patches = {};
};

/// Of all the rows of a phase that send anything.
struct SendTotals {
  std::int64_t fixed_words = 0;
  std::int64_t moving_words = 0;
  std::int64_t fixed_messages = 0;
  std::int64_t moving_messages = 0;
  std::map<int, int> rows_by_transitions = {};

  void add(const RowAudit& row);
};

struct PhaseAudit {
  std::string origin;
  int runs = 1;  // The layers of its Repeat.
  std::size_t chip = 0;
  // For one run.
  std::int64_t repeat_patch_words = 0;
  std::int64_t longest_repeat_list = 0;
  std::int64_t sharing_patch_words = 0;
  std::int64_t longest_sharing_list = 0;
  std::int64_t tiles_patching = 0;
  std::int64_t tiles_with_base = 0;
  std::int64_t base_switches = 0;
  Cycles barrier = 0;
  Cycles horizon = 0;
  /// For each run, exactly how much later patching made the barrier.
  std::vector<Cycles> patch_delays = {};
  SendTotals sends = {};
  std::vector<RowAudit> rows = {};  // Those that send words which move with the layer.
};

struct Audit {
  Cycles cycles;
  Machine machine;
  std::size_t chips;
  std::vector<PhaseAudit> phases;
};

/// Throws Error for a simulator fault, or if a send that moves does not walk through the layers of
/// one weight in the package's memory map.
Audit audit(const Package& package);
/// The same, for a package whose clock has been run already.
Audit audit(const Package& package, const PipelineTiming& timing);

}  // namespace tw::ipu::audit
