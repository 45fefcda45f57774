#include "targets/ipu21/target/vendor.h"

#include <algorithm>
#include <limits>

#include "support/arithmetic.h"

namespace tw::ipu::vendor {
namespace {

constexpr Count kWorkers = 6;

constexpr Count up(Count a, Count b) { return ceil_div(a, b); }

/// The values in 8 bytes.
Count vector_of(DType dtype) { return dtype == DType::kF32 ? 2 : 4; }

/// A loop whose workers issue `bundles` instructions for each vector.
Cycles loop(Count bundles, DType dtype, Count n) {
  return kWorkers * bundles * up(n, kWorkers * vector_of(dtype));
}

/// The panels of weights that the matrix unit loads one after another.
struct Panels {
  Panels(Arithmetic arithmetic, Count inner, Count columns, Region weights)
      : in(up(inner, arithmetic == Arithmetic::kFp8   ? 32
                     : arithmetic == Arithmetic::kF32 ? 8
                                                      : 16)),
        out(up(columns, arithmetic == Arithmetic::kF16WithF32Sums ? 8 : 16)),
        load(Cycles{arithmetic == Arithmetic::kF16WithF32Sums ? 16 : 32} *
             (weights == Region::kInterleaved ? 1 : 2)) {}

  Count in;
  Count out;
  Cycles load;
};

/// How many outputs read an input, and not padding, at one tap of the kernel.
Count outputs_inside(const Window::Slide& slide, Count tap) {
  const Count start = slide.source(0, tap);
  if (start >= slide.input) return 0;
  const Count first = start >= 0 ? 0 : up(-start, slide.stride);
  return std::max<Count>(
      std::min<Count>(up(slide.input - start, slide.stride), slide.output) - first, 0);
}

/// The cycles of the busiest worker, whose runs are stretches of one output row. A run of one or
/// two counts as one longer.
Cycles busiest_worker(Count rows, Count width, Cycles each_run, Cycles each_position) {
  if (rows * width == 0) return 0;
  const auto run = [&](Count length) {
    return each_run + each_position * (length <= 2 ? length + 1 : length);
  };
  // The workers take equal shares of the positions, one after another...
  const Count share = up(rows * width, kWorkers);
  Cycles best = 0;
  for (Count first = 0; first < rows * width; first += share) {
    const Count count = std::min(share, rows * width - first);
    const Count head = std::min(count, width - first % width);
    const Count tail = (count - head) % width;
    best = std::max(best,
                    run(head) + (count - head) / width * run(width) + (tail > 0 ? run(tail) : 0));
  }
  // ...or, where that is quicker, whole rows or equal pieces of rows.
  for (Count pieces = 1; pieces <= kWorkers; ++pieces)
    best = std::min(best, up(rows * pieces, kWorkers) * run(up(width, pieces)));
  return best;
}

/// The same for all the taps of a convolution, whose padding shortens the runs.
Cycles over_taps(const Window& window, Cycles each_run, Cycles each_position) {
  Cycles total = 0;
  for (Count down = 0; down < window.y.kernel; ++down) {
    const Count rows = window.images * outputs_inside(window.y, down);
    for (Count across = 0; across < window.x.kernel; ++across)
      total += busiest_worker(rows, outputs_inside(window.x, across), each_run, each_position);
  }
  return total;
}

/// A pointwise loop's fixed cycles, and its bundles for each vector.
struct Rate {
  Cycles fixed;
  Count f16;
  Count f32;
  bool is_own = true;

  Rate borrowed(Count times = 1) const { return {fixed, times * f16, times * f32, false}; }
  Cycles on(DType dtype, Count n) const {
    return fixed + loop(dtype == DType::kF32 ? f32 : f16, dtype, n);
  }
};

Rate rate_of(Function function, DType dtype) {
  using enum Function;
  const Cycles binary = dtype == DType::kF32 ? 185 : 167;
  const auto like = [&](Function other, Count times = 1) {
    return rate_of(other, dtype).borrowed(times);
  };
  switch (function) {
    case kAdd:
    case kSub:
    case kMul: return {binary, 3, 3};
    case kDiv: return {binary, 21, 10};
    case kMax:
    case kMin: return {binary, 4, 3};
    case kPow: return {binary, 1300, 624};
    case kNeg:
    case kAbs: return {122, 2, 2};
    case kSqrt: return {122, 23, 10};
    case kExp: return {218, 4, 6};
    case kLog:
    case kTanh: return {122, 4, 12};
    case kSigmoid: return {122, 6, 12};
    case kSin:
    case kCos: return {122, 100, 4608};
    case kErf: return {122, 52, 82};
    case kSilu: return {dtype == DType::kF32 ? 171 : 177, 5, 11};
    case kWhere:
      return {binary + 70, 20, 10};  // Its formula has no launch.
    // Each form's curve, and the products and sums around it.
    case kGeluErf: return {122, 52 + 9, 82 + 9};
    case kGeluTanh: return {122, 4 + 16, 12 + 16};
    case kGeluQuick: return {122, 6 + 5, 12 + 5};
    case kHardSwish: return {122, 7, 7};  // A multiply-add, a clamp and a product.
    case kLeakyRelu: return like(kMax, 2);
    case kAnd:
    case kOr:
    case kXor:
    case kEqual:
    case kLess:
    case kLessOrEqual:
    case kNot:
    case kIsNaN:
    case kFloor:
    case kRound:
    case kBitAnd:
    case kBitOr:
    case kBitXor:
    case kShiftLeft:
    case kShiftRight:
    case kCount: return like(kMax);
    case kRoundToByte: return like(kMax, 3);
    case kMod:
    case kFmod: return like(kDiv, 2);
    case kLog1p:
    case kExpm1: return like(kLog, 2);
    case kSinh:
    case kCosh: return like(kExp, 3);
    case kAsinh:
    case kAcosh:
    case kAtanh: return like(kSqrt, 3);
    case kTan:
    case kAsin:
    case kAcos:
    case kAtan: break;
  }
  return like(kSin);
}

Rate rate_with_scalar(Function function, DType dtype) {
  using enum Function;
  if (function == kAdd || function == kSub || function == kMul) return {131, 2, 2};
  if (function == kMax || function == kMin) return {131, 3, 3};
  return function == kDiv ? Rate{131, 16, 6} : rate_of(function, dtype);
}

}  // namespace

Price product(Arithmetic arithmetic, Count rows, Count inner, Count columns, Region weights) {
  const auto [in, out, load] = Panels(arithmetic, inner, columns, weights);
  const Count share = up(rows, kWorkers);
  if (arithmetic == Arithmetic::kFp8)
    return {67 + 39 * out + in * out * (300 + load + 24 * share), Basis::kVendor};
  if (arithmetic == Arithmetic::kF32) {
    const Cycles stream = 48 * std::max<Count>(share, 3);
    return {59 + 15 * in + out * (12 + stream) + in * out * (157 + load + stream), Basis::kVendor};
  }
  const Cycles stream = 24 * (share == 1 ? 2 : std::max<Count>(share, 4));
  return {83 + 33 * in - 6 * out + in * out * (139 + load + stream), Basis::kVendor};
}

Price convolution(Arithmetic arithmetic, const Window& window, Count inner, Count columns,
                  Region weights) {
  const Count groups = up(inner, window.filter_depth(inner));
  const auto [in, out, load] = Panels(arithmetic, window.filter_depth(inner),
                                      groups == 1 ? columns : window.group_filters, weights);
  const Count down = window.y.kernel;
  if (arithmetic == Arithmetic::kFp8) {
    // The source loads two panels for each row of the window. One is needed for each tap.
    const Cycles panels = 50 * down + window.taps() * (load + 194) + over_taps(window, 186, 24);
    return {120 + groups * (out * (88 + 4 * window.outputs()) + in * out * (61 + panels)),
            Basis::kVendor};
  }
  const bool is_f32 = arithmetic == Arithmetic::kF32;
  const Cycles panels = 14 * down +
                        window.taps() * ((arithmetic == Arithmetic::kF16 ? 138 : 132) + load) +
                        (is_f32 ? over_taps(window, 90, 48) : over_taps(window, 96, 24));
  return {235 + groups * (14 * in + out * (53 + (is_f32 ? 8 : 4) * window.outputs()) +
                          in * out * (14 + panels)),
          Basis::kVendor};
}

Cycles dots(DType dtype, Count count, Count length) {
  const Count turns = kWorkers * up(count, kWorkers);
  return dtype == DType::kF32 ? 496 + turns * (14 + up(length, 2)) + 6 * up(count, 12)
                              : 433 + turns * (8 + up(length, 4));
}

Cycles pool(DType dtype, const Window& window, Count channels, bool maximum) {
  constexpr Count kVectorsInPanel = 4;
  const Count panels = up(channels, kVectorsInPanel * vector_of(dtype));
  const Count taps = window.taps();
  const Cycles each_run = 15 + taps * (25 + kVectorsInPanel * (maximum ? 4 : 5));
  return (maximum ? 283 : 289) +
         panels *
             (window.outputs() * kVectorsInPanel +
              kWorkers * busiest_worker(Count{window.images} * window.y.output, window.x.output,
                                        each_run, 3 * taps * kVectorsInPanel));
}

bool has_formula(Function function) { return rate_of(function, DType::kF16).is_own; }

Cycles dense(Function function, DType dtype, Count n) {
  return rate_of(function, dtype).on(dtype, n);
}

Cycles with_scalar(Function function, DType dtype, Count n) {
  return rate_with_scalar(function, dtype).on(dtype, n);
}

Cycles with_row(Function function, DType dtype, Count rows, Count width) {
  const Cycles one_by_one = rows * dense(function, dtype, width);
  const Count share = up(rows, kWorkers);
  const bool adds = function == Function::kAdd || function == Function::kSub;
  if (!adds && function != Function::kMul) {
    // With no loop of its own for this, each worker takes whole rows.
    const Rate rate = rate_of(function, dtype);
    const Cycles row = rate.on(dtype, kWorkers * width) - rate.fixed;
    return std::min(one_by_one, rate.fixed + share * (kWorkers * 8 + row));
  }
  if (dtype == DType::kF32) return std::min(one_by_one, 181 + 6 * width * (8 + 2 * share));
  if (rows <= kWorkers) return one_by_one;
  return std::min(one_by_one, adds ? 223 + 6 * up(width, 8) * (13 + 2 * share)
                                   : 361 + 6 * up(width, 4) * (9 + share));
}

Cycles with_column(Function function, DType dtype, Count rows, Count width) {
  const Rate rate = rate_with_scalar(function, dtype);
  const Cycles row = rate.on(dtype, kWorkers * width) - rate.fixed;
  return std::min(rows * rate.on(dtype, width), 101 + up(rows, kWorkers) * (kWorkers * 8 + row));
}

Cycles reciprocal(DType dtype, Count n) { return Rate{122, 15, 6}.on(dtype, n); }
Cycles reciprocal_root(DType dtype, Count n) { return Rate{122, 19, 8}.on(dtype, n); }

Cycles cast(DType from, DType to, Count n) {
  if (to == DType::kF32) return 240 + 6 * up(n, 12);
  if (to == DType::kF8) return 252 + 12 * up(n, 48);
  return 246 + (from == DType::kF8 ? 6 : 12) * up(n, 24);
}

// As a convolution clears its output.
Cycles zero(Count bytes) { return 53 + up(bytes, 8); }

Cycles along_rows(DType dtype, Count rows, Count width) {
  const auto whole_rows = [](DType type, Count count, Count length) {
    return 102 + 6 * up(count, kWorkers) * (12 + up(length, vector_of(type)));
  };
  // A few long rows are quicker in six pieces each, whose results are then reduced again.
  return std::min(whole_rows(dtype, rows, width),
                  whole_rows(dtype, rows * kWorkers, up(width, kWorkers)) +
                      whole_rows(DType::kF32, rows, kWorkers));
}

Cycles down_columns(DType dtype, Count rows, Count width) {
  return 96 + loop(rows + (dtype == DType::kF32 ? 10 : 13), dtype, width);
}

Cycles sum(DType dtype, Count n, Count partials) {
  return 153 + (dtype == DType::kF32 ? 6 * up(n, 24) * (2 * partials + 6)
                                     : 6 * up(n, 48) * (2 * partials + 7));
}

Cycles interleaved_sum(Count n, Count partials) { return 153 + 6 * up(n, 48) * (partials + 8); }

// Each worker takes a block with a sixth of the rows.
Cycles transpose(DType dtype, Count rows, Count columns) {
  const Count share = round_up(up(rows, kWorkers), vector_of(dtype));
  return dtype == DType::kF32 ? 162 + 6 * (11 + 3 * share * (columns + 2) / 4)
                              : 139 + 6 * (18 + share * (columns + 4) / 4);
}

Cycles scatter(Count copied, Count skipped, Count width) {
  return 180 + 6 * (up(copied, kWorkers) * (19 + width) + 8 * skipped);
}

Cycles argmax(Count n) { return 171 + 18 * up(n, kWorkers) + best_of(kWorkers); }
Cycles best_of(Count candidates) { return 144 + 18 * candidates; }

}  // namespace tw::ipu::vendor
