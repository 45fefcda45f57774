#include "targets/ipu21/target/formulas.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace tw::ipu::cycles {
namespace {

constexpr Count kWorkers = 6;
constexpr Count kFewestSegmentedKeys = 128;

constexpr Count up(Count a, Count b) { return ceil_div(a, b); }

/// Blocks of 16 values go to the workers in turn, and the next one takes the leftover pairs.
Cycles dealt(Count n, Cycles setup, Cycles per_block, Cycles per_pair, Cycles tail) {
  const Count blocks = n / 16;
  const Count pairs = up(n % 16, 2);
  const Cycles with_pairs =
      per_block * (blocks / kWorkers) + per_pair * pairs + (pairs > 0 ? tail : 0);
  return setup + std::max(per_block * up(blocks, kWorkers), with_pairs);
}

Cycles slower_load(Region weights) { return weights == Region::kExecutable ? 32 : 0; }

/// Hardware ran 13 to 20% above the published softmax formulas at 8 rows, and matched them at 1 and
/// 7. Bank conflicts and uneven workers are the likely cause, so more rows are taken to suffer too.
Cycles with_stalls(Count rows, Cycles work) { return rows >= 8 ? work + work / 6 : work; }

bool is_segmented(Count rows, Count keys) {
  return keys >= kFewestSegmentedKeys &&
         softmax_segmented(rows, keys) < softmax_by_rows(rows, keys);
}

}  // namespace

Cycles gemm(Arithmetic arithmetic, Count rows, Count inner, Count columns, Region weights) {
  if (arithmetic == Arithmetic::kF32)
    return 294 + up(inner, 8) * up(columns, 16) * (8 * rows + 266);
  // F32 sums come at half the rate, which is taken to mean that a panel has half the columns.
  const Count passes = arithmetic == Arithmetic::kF16WithF32Sums ? 2 : 1;
  const Count panels =
      up(inner, arithmetic == Arithmetic::kFp8 ? 32 : 16) * up(columns, 16) * passes;
  return 294 + panels * (4 * rows + 160 + slower_load(weights));
}

Cycles gemm_transposed(Count rows, Count inner, Count columns, Region weights) {
  Cycles slowest = 0;
  for (Count worker = 0, first = 0; worker < kWorkers && first < rows; ++worker) {
    const Count share = rows / kWorkers + (worker < rows % kWorkers ? 1 : 0);
    slowest = std::max(slowest, 24 * share + 184 * (up(first + share, 16) - first / 16));
    first += share;
  }
  return 342 + up(inner, 16) * up(columns, 16) * (slowest + 170 + slower_load(weights));
}

Cycles add(Count n) { return n % 4 == 0 ? 504 + 18 * up(n, 24) : 450 + 54 * up(n, 12); }
Cycles add_row(Count rows, Count width) { return 270 + rows * (234 + 18 * up(width, 24)); }
Cycles gelu(Count n) { return n % 16 == 0 ? 330 + 462 * up(n, 96) : dealt(n, 330, 480, 120, 12); }

Cycles bias_gelu(Count rows, Count width, bool aligned) {
  return 222 + rows * (aligned && width % 4 == 0 ? 228 + 90 * up(width, 24)
                                                 : dealt(width, 240, 534, 138, 36));
}

Cycles gelu_to_fp8(Count rows, Count width) { return 138 + rows * (372 + 1002 * up(width, 192)); }
Cycles bias_gelu_to_fp8(Count rows, Count width) {
  return 330 + rows * (198 + 1104 * up(width, 192));
}

Cycles layer_norm(Count rows, Count width) {
  return 132 + rows * (1419 + 12 * up(width, 48) + 102 * up(width, 24));
}

Cycles layer_norm_to_fp8(Count rows, Count width) {
  return 132 + rows * (1623 + 12 * up(width, 48) + 36 * up(width, 24) + 60 * up(width, 12));
}

Cycles add_layer_norm(Count rows, Count width) {
  return 132 + rows * (1476 + 30 * up(width, 48) + 126 * up(width, 24));
}

Cycles moments(Count rows, Count width) {
  return 126 + rows * (1104 + 12 * up(width, 48) + 30 * up(width, 24));
}

Cycles apply_moments(Count rows, Count width, Count partials) {
  return 774 + rows * (402 + 54 * partials + 72 * up(width, 24));
}

Cycles sum(Count n, Count partials) { return 282 + 6 * up(n, 48) * (9 + 2 * partials); }

Cycles softmax_by_rows(Count rows, Count keys) {
  const Count full = keys / 16;
  if (keys % 16 == 0) return 222 + with_stalls(rows, 6 * up(rows, kWorkers) * (37 + 41 * full));
  return 234 + with_stalls(rows, 6 * up(rows, kWorkers) * (84 + 41 * full + 10 * up(keys % 16, 2)));
}

Cycles softmax_segmented(Count rows, Count keys) {
  return 408 + with_stalls(rows, 6 * up(rows, 2) * (123 + 41 * up(keys, 48))) +
         126 * up(rows, kWorkers);
}

Cycles softmax(Count rows, Count keys) {
  return is_segmented(rows, keys) ? softmax_segmented(rows, keys) : softmax_by_rows(rows, keys);
}

Cycles softmax_fp8_extra(Count rows, Count keys) {
  if (is_segmented(rows, keys)) return 6 * up(rows, 2) * (8 + 7 * up(keys, 48));
  return 6 * up(rows, kWorkers) * (8 + 7 * up(keys, 16));
}

Cycles merge(Count rows, Count width, KeyBlock block, bool f16_output) {
  const Cycles per_row = (block == KeyBlock::kFirst   ? 28
                          : block == KeyBlock::kLater ? 35
                                                      : 40) +
                         (f16_output ? 3 : 0);
  const Cycles per_pair = (block == KeyBlock::kFirst ? 4 : 6) + (f16_output ? 1 : 0);
  return 222 + 6 * up(rows, kWorkers) * (per_row + 3 * (width / 16) + per_pair * up(width, 2));
}

Cycles cast_to_fp8(Count n, bool separate) {
  return separate ? 714 + 12 * up(n, 48) : 330 + 24 * up(n, 48);
}

Cycles cast_to_fp8_panels(Count rows, Count width, bool separate) {
  const Count panels = up(width, 32);
  if (separate && rows >= 96) return 1350 + panels * (558 + 48 * up(rows, kWorkers));
  if (rows <= 32 && panels >= kWorkers) return 330 + up(panels, kWorkers) * (120 + 72 * rows);
  return 1116 + panels * (120 + 72 * up(rows, kWorkers));
}

Cycles cast_to_f16(Count n) { return 330 + 48 * up(n, 12); }
Cycles copy(Count bytes) { return 246 + 12 * up(up(bytes, 8), kWorkers); }
Cycles strided_copy(Count rows, Count words) {
  return 294 + 6 * up(rows, kWorkers) * (2 * words + 6);
}
Cycles permute(Count n) { return 294 + 10 * n; }
Cycles zero(Count bytes) { return 216 + up(bytes, 8); }

Cycles pack(Count rows, Count columns) {
  return 300 + 6 * up(rows, 12) * (columns == 16 ? 60 : 12 + 140 * up(columns, 16));
}

Cycles unpack(Count rows, Count columns) {
  return 300 + up(rows, 12) * (100 + 90 * up(columns, 2));
}
Cycles patch_by_supervisor(Count words) { return words == 0 ? 0 : 102 + 31 * words; }
Cycles patch_by_workers(Count words) { return words == 0 ? 0 : 234 + 54 * up(words, kWorkers); }

}  // namespace tw::ipu::cycles
