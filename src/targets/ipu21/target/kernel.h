#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "support/function.h"
#include "targets/ipu21/target/shard_format.h"
#include "targets/ipu21/target/target.h"
#include "targets/ipu21/target/window.h"

namespace tw::ipu {

/// Each lists its operands; the first is always written. Every kernel but kCopy also zeroes the
/// padding at the end of its result's rows. Packages store these numbers: append only.
enum class Kernel : std::uint8_t {
  kGemm,       // result, left, right: rows x inner x columns, in kOutput, kPanels, kWeights order.
               // A fourth operand stands in for `pitch` bytes of right, from byte `first` on.
  kSum,        // result, stack: adds `inner` partials of `columns` values, one after another.
  kPointwise,  // result, then the operands of `function`.
  kBiasGelu,   // result, x, bias.
  kLayerNorm,  // result, x, gain, bias; `parameter` is epsilon.
  kSoftmax,    // exponentials, x, mask or none, F32 row sums (written); `parameter` scales x.
  kNormalize,  // result, x, F32 row sums.
  kRowSum,     // result, x; `parameter` scales the sum.
  kRowMax,     // result, x.
  kPack,       // result, x: the transpose of x, in kOutput order.
  kCopy,       // to, from: `rows` runs of `columns` bytes.
  kZero,       // result: `columns` bytes.
  kCast,       // FP8 result, x.
  kCastToPanels,  // FP8 result in panels of `inner` rows, x. Rows past `rows` are zeros.
  kMoments,       // kMomentValues F32 values for each row, x.
  kApplyMoments,  // result, x, gain and bias or none, the moments of `inner` parts; `parameter` is
                  // epsilon.
  kConvert,       // result, x: between F16 and F32, so one of them is wide.
  kRoundToHalf,   // result, wide x. As the model's own Cast, it overflows to infinity.
  kSelect,        // result, x in rows of `inner`, F32 positions in those rows.
  kRunningSums,   // result, x.
  kConv,     // result, x, weights: as kGemm, with a matrix of weights for each tap of `window`.
  kPool,     // result, x, in kOutput order: the kMax of each `window`, or its sum x `parameter`.
  kRmsNorm,  // result, x, gain or none, none, and for a part of a row as in kApplyMoments.
  kRotate,   // result, x, cosines, sines: turns elements i and `inner` + i of each row.
  kGate,     // result, x, y: `function` of x, times y.
  kDots,     // result, x, weights [columns, inner]: a product of row-major operands.
  kSwappedGemm,  // The same, with x in kWeights order. It has one panel's rows at most.
  kWiden,        // result, FP8 x.
  // A tile of a cache holds the tokens from position `first` on. A range has, in F32, the first
  // and the last position that a token attends to.
  kWriteCache,    // keys, transposed values (both written, in kWeights order), new keys, new
                  // values, ranges: stores each row whose last position the tile holds.
  kCacheSoftmax,  // exponentials, scores, `inner` ranges for the rows in turn, F32 largest scores
                  // and sums (written). `parameter` scales the scores.
  kMergeKeys,     // result, `inner` weighted sums side by side, their F32 largest scores and sums.
  kArgmax,        // F32 largest values and their columns, x. Its first column is `first`.
  kBest,          // The pair with the largest value, `inner` such pairs.
  kInterleavedSum,  // As kSum, in F16, with the stack in interleaved memory.
};
inline constexpr int kKernelCount = static_cast<int>(Kernel::kInterleavedSum) + 1;

constexpr bool sums_partials(Kernel kernel) {
  return kernel == Kernel::kSum || kernel == Kernel::kInterleavedSum;
}
inline constexpr int kMomentValues = 4;

/// Two calls, one straight after the other on the same tile, that stand for one fused kernel.
/// Packages store these numbers: append only.
enum class Fusion : std::uint8_t {
  kNone,
  kUnlisted,  // No formula is published for the pair.
  kGeluCast,
  kBiasGeluCast,
  kNormCast,
  kSoftmaxCast,
  kAddNorm,
};

struct Operand {
  /// Packages store these numbers: append only.
  enum class Form : std::uint8_t {
    kNone,
    kFull,
    kRow,     // One row, used for every row.
    kColumn,  // One value for each row.
    kScalar,  // `value`, held in the call itself.
  };
  Form form = Form::kNone;
  Address address = 0;
  std::int32_t step = 0;   // Bytes added to the address in each iteration of a Repeat.
  std::int32_t pitch = 0;  // Bytes between rows, for kCopy.
  float value = 0;
  bool wide = false;  // It is F32 in an F16 call.

  bool operator==(const Operand&) const = default;
  bool in_memory() const { return form != Form::kNone && form != Form::kScalar; }
};

inline constexpr int kMostOperands = 5;

/// One launch on one tile.
struct KernelCall {
  Kernel kernel = Kernel::kZero;
  DType dtype = DType::kF32;
  Function function = Function::kAdd;
  Fusion fusion = Fusion::kNone;
  bool ends_fusion = false;
  std::int32_t rows = 1;
  std::int32_t columns = 1;
  std::int32_t inner = 1;
  float parameter = 0;
  std::array<Operand, kMostOperands> operands = {};
  BadRows bad_rows = BadRows::kZerosIfMasked;  // For kSoftmax.
  /// Whether a vector kernel has its full operands in kOutput order, and not row-major.
  bool in_panels = false;
  std::int32_t first = 0;
  Window window = {};

  bool operator==(const KernelCall&) const = default;
};

/// Whether a GEMM reads its tile's own share of the weights where that is stored.
inline bool has_own_share(const KernelCall& call) {
  return call.kernel == Kernel::kGemm && call.operands[3].in_memory();
}

/// The call with each operand moved on by `iteration` steps.
inline KernelCall in_iteration(KernelCall call, int iteration) {
  for (Operand& operand : call.operands)
    operand.address += static_cast<Address>(operand.step) * iteration;
  return call;
}

/// The bytes that a call touches through one operand: `rows` runs, `pitch` apart.
struct Access {
  std::int64_t rows = 1;
  std::int64_t bytes = 0;
  std::int64_t pitch = 0;
  bool writes = false;
  int alignment = kVectorAlignment;
  /// Bytes after the last run that are loaded, but whose values do not matter.
  int overread = 0;

  std::int64_t span() const { return (rows - 1) * pitch + bytes + overread; }
};
bool is_written(const KernelCall& call, int operand);
Access access_of(const KernelCall& call, int operand);
/// How an operand is stored. Not for kCopy and kZero, which know only bytes.
ShardFormat format_of(const KernelCall& call, int operand);

constexpr bool slides_window(Kernel kernel) {
  return kernel == Kernel::kConv || kernel == Kernel::kPool;
}

/// Whether the kernel runs on the matrix unit, with its result and its left operand in panels.
constexpr bool streams_panels(Kernel kernel) {
  return kernel == Kernel::kGemm || kernel == Kernel::kConv;
}

/// Throws Error unless the call has the operands, type and sizes that its kernel takes.
void check_signature(const KernelCall& call);

/// What kind of fused kernel `first` and then `second` make, or kNone if they cannot be one.
Fusion fusion_of(const KernelCall& first, const KernelCall& second);

std::string name_of(const KernelCall& call);

}  // namespace tw::ipu
