#include "targets/ipu21/target/formulas.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace tw::ipu::cycles {
namespace {

constexpr Count kWorkers = 6;
constexpr Count kFewestSegmentedKeys = 128;
/// Issue groups that softmax takes for 16 keys, on a worker that nothing holds up.
constexpr Count kSoftmaxGroups = 41;

constexpr Count up(Count a, Count b) { return ceil_div(a, b); }

/// Whether a size is within a factor of two of those that were measured.
constexpr bool near(Count size, Count least, Count most) {
  return 2 * size >= least && size <= 2 * most;
}

constexpr Price measured_if(bool covered, Cycles cycles) {
  return {cycles, covered ? Basis::kMeasured : Basis::kGuessed};
}
constexpr Price unmeasured(Cycles cycles) { return {cycles, Basis::kGuessed}; }

constexpr bool is_measured_norm(Count rows, Count width) {
  return near(rows, 1, 3) && width >= 96 && near(width, 144, 1152) && width % 8 == 0;
}

/// Blocks of 16 values go to the workers in turn, and the next one takes the leftover pairs.
Cycles dealt(Count n, Cycles setup, Cycles per_block, Cycles per_pair, Cycles tail) {
  const Count blocks = n / 16;
  const Count pairs = up(n % 16, 2);
  const Cycles with_pairs =
      per_block * (blocks / kWorkers) + per_pair * pairs + (pairs > 0 ? tail : 0);
  return setup + std::max(per_block * up(blocks, kWorkers), with_pairs);
}

Cycles slower_load(Region weights) { return weights == Region::kExecutable ? 32 : 0; }

bool is_segmented(Count rows, Count keys) {
  return keys >= kFewestSegmentedKeys &&
         softmax_segmented(rows, keys).cycles < softmax_by_rows(rows, keys).cycles;
}

}  // namespace

Price gemm(DType dtype, Count rows, Count inner, Count columns, Region weights) {
  const Count panels = up(inner, dtype == DType::kF8 ? 32 : 16) * up(columns, 16);
  return measured_if(near(rows, 8, 365) && near(panels, 3, 240),
                     kGemmLaunch + panels * (4 * rows + 160 + slower_load(weights)));
}

Price gemm_transposed(Count rows, Count inner, Count columns, Region weights) {
  Cycles slowest = 0;
  for (Count worker = 0, first = 0; worker < kWorkers && first < rows; ++worker) {
    const Count share = rows / kWorkers + (worker < rows % kWorkers ? 1 : 0);
    slowest = std::max(slowest, 24 * share + 184 * (up(first + share, 16) - first / 16));
    first += share;
  }
  const Count panels = up(inner, 16) * up(columns, 16);
  return measured_if(near(rows, 48, 128) && near(panels, 16, 60),
                     342 + panels * (slowest + 170 + slower_load(weights)));
}

Price add(Count n) {
  if (n % 4 != 0) return unmeasured(450 + 54 * up(n, 12));
  return measured_if(near(n, 1152, 1152), 504 + 18 * up(n, 24));
}

Price add_row(Count rows, Count width) {
  return unmeasured(270 + rows * (234 + 18 * up(width, 24)));
}

Price gelu(Count n) {
  return measured_if(near(n, 2, 2152),
                     n % 16 == 0 ? 330 + 462 * up(n, 96) : dealt(n, 330, 480, 120, 12));
}

Price bias_gelu(Count rows, Count width, bool aligned) {
  const Cycles per_row =
      aligned && width % 4 == 0 ? 228 + 90 * up(width, 24) : dealt(width, 240, 534, 138, 36);
  return measured_if(near(rows, 1, 3) && near(width, 16, 2208), 222 + rows * per_row);
}

Price gelu_to_fp8(Count rows, Count width) {
  return measured_if(near(rows, 1, 1) && near(width, 1152, 1152),
                     138 + rows * (372 + 1002 * up(width, 192)));
}

Price bias_gelu_to_fp8(Count rows, Count width) {
  return measured_if(near(rows, 1, 1) && near(width, 1152, 2152),
                     330 + rows * (198 + 1104 * up(width, 192)));
}

Price layer_norm(Count rows, Count width) {
  return measured_if(is_measured_norm(rows, width),
                     132 + rows * (1419 + 12 * up(width, 48) + 102 * up(width, 24)));
}

Price layer_norm_to_fp8(Count rows, Count width) {
  return unmeasured(132 +
                    rows * (1623 + 12 * up(width, 48) + 36 * up(width, 24) + 60 * up(width, 12)));
}

Price add_layer_norm(Count rows, Count width) {
  return measured_if(is_measured_norm(rows, width),
                     132 + rows * (1476 + 30 * up(width, 48) + 126 * up(width, 24)));
}

Price moments(Count rows, Count width) {
  return measured_if(is_measured_norm(rows, width),
                     126 + rows * (1104 + 12 * up(width, 48) + 30 * up(width, 24)));
}

Price apply_moments(Count rows, Count width, Count partials) {
  return measured_if(is_measured_norm(rows, width) && near(partials, 1, 1),
                     774 + rows * (402 + 54 * partials + 72 * up(width, 24)));
}

Price sum(Count n, Count partials) {
  return measured_if(n % 8 == 0 && near(n, 8, 2624) && near(partials, 2, 15),
                     282 + 6 * up(n, 48) * (9 + 2 * partials));
}

// On hardware, 1 and 7 rows take what the instructions count, while 6, 8 and 17 take about 10 more
// groups for each 16 keys. So the first worker, which alone has a row more at 1 and 7, runs freely,
// and the others stall.
Price softmax_by_rows(Count rows, Count keys) {
  constexpr Count kStallGroups = 10;
  const bool whole = keys % 16 == 0;
  const auto worker = [&](Count its_rows, Count groups) {
    return 6 * its_rows * (groups * (keys / 16) + (whole ? 37 : 84 + 10 * up(keys % 16, 2)));
  };
  return measured_if(near(rows, 1, 17) && near(keys, 64, 768),
                     (whole ? 222 : 234) +
                         std::max(worker(up(rows, kWorkers), kSoftmaxGroups),
                                  worker(up(rows - 1, kWorkers), kSoftmaxGroups + kStallGroups)));
}

// Three workers share a row, and two rows run at a time. They stall only while both do.
Price softmax_segmented(Count rows, Count keys) {
  constexpr Count kStallGroups = 8;
  const Cycles stalls = 6 * (rows / 2) * kStallGroups * up(keys, 48);
  return measured_if(near(rows, 1, 8) && near(keys, 729, 729),
                     408 + 6 * up(rows, 2) * (123 + kSoftmaxGroups * up(keys, 48)) + stalls +
                         126 * up(rows, kWorkers));
}

Price softmax(Count rows, Count keys) {
  return is_segmented(rows, keys) ? softmax_segmented(rows, keys) : softmax_by_rows(rows, keys);
}

Price softmax_fp8_extra(Count rows, Count keys) {
  if (!is_segmented(rows, keys)) return unmeasured(6 * up(rows, kWorkers) * (8 + 7 * up(keys, 16)));
  return measured_if(near(rows, 8, 8) && near(keys, 729, 729),
                     6 * up(rows, 2) * (8 + 7 * up(keys, 48)));
}

Price merge(Count rows, Count width, KeyBlock block, bool f16_output) {
  const Cycles per_row = (block == KeyBlock::kFirst   ? 28
                          : block == KeyBlock::kLater ? 35
                                                      : 40) +
                         (f16_output ? 3 : 0);
  const Cycles per_pair = (block == KeyBlock::kFirst ? 4 : 6) + (f16_output ? 1 : 0);
  return measured_if(
      !f16_output && near(rows, 8, 8) && near(width, 72, 72),
      222 + 6 * up(rows, kWorkers) * (per_row + 3 * (width / 16) + per_pair * up(width, 2)));
}

Price cast_to_fp8(Count n, bool separate) {
  if (!separate) return unmeasured(330 + 24 * up(n, 48));
  return measured_if(near(n, 49'664, 62'976), 714 + 12 * up(n, 48));
}

// The two casts that ran far slower than the plain formulas, 38 x 80 and 1 x 2,152, both end in
// part of a panel. One surcharge for each panel of a worker, after the full setup, fits both.
Price cast_to_fp8_panels(Count rows, Count width, bool separate) {
  const Count panels = up(width, 32);
  const bool ragged = width % 32 != 0;
  const Cycles surcharge = ragged ? 180 : 0;
  if (separate && rows >= 96) {
    return measured_if(!ragged && near(rows, 97, 184) && near(width, 96, 512),
                       450 + panels * (630 + surcharge + 48 * up(rows, kWorkers)));
  }
  if (rows <= 32 && panels >= kWorkers)
    return unmeasured((ragged ? 1116 : 330) + up(panels, kWorkers) * (120 + surcharge + 72 * rows));
  return measured_if(near(rows, 38, 184) && near(width, 80, 96),
                     1116 + panels * (120 + surcharge + 72 * up(rows, kWorkers)));
}

Price copy(Count bytes) { return unmeasured(246 + 12 * up(up(bytes, 8), kWorkers)); }

Price strided_copy(Count rows, Count words) {
  return unmeasured(294 + 6 * up(rows, kWorkers) * (2 * words + 6));
}

Price permute(Count n) { return unmeasured(294 + 10 * n); }

Price zero(Count bytes) { return measured_if(near(bytes, 38 << 10, 69 << 10), 216 + up(bytes, 8)); }

Price pack(Count rows, Count columns) {
  if (columns != 16) return unmeasured(300 + 6 * up(rows, 12) * (12 + 140 * up(columns, 16)));
  return measured_if(near(rows, 128, 768), 300 + 6 * up(rows, 12) * 60);
}

Price unpack(Count rows, Count columns) {
  return unmeasured(300 + up(rows, 12) * (100 + 90 * up(columns, 2)));
}

Cycles patch_by_supervisor(Count words) { return words == 0 ? 0 : 102 + 31 * words; }

Cycles patch_by_workers(Count words) { return words == 0 ? 0 : 234 + 54 * up(words, kWorkers); }

}  // namespace tw::ipu::cycles
