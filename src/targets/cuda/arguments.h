#pragma once

#include <tilewright/access.h>
#include <tilewright/dtype.h>

#include "support/function.h"

/// The cuda target: tile programs as lists on the GPU's task runtime. This is what its host and
/// its kernels agree on. Activations stay float32 in memory, where L2 holds them, and are rounded
/// only on their way into the tensor cores.
namespace tw::gpu {

// Device code cannot index a std::array.
// NOLINTBEGIN(modernize-avoid-c-arrays)

/// No tensor has more elements than this holds.
using Int = std::int32_t;

inline constexpr Int kLanes = 32;
inline constexpr Int kWarps = 8;
inline constexpr Int kThreads = kWarps * kLanes;
inline constexpr Int kPageBytes = 16 << 10;  // Of the ring that stages weights.

/// A product of so many rows at most is limited by reading its weights, and has a kernel for that.
inline constexpr Int kFewRows = 8;
/// In one task of any other product.
inline constexpr Int kMostRows = 64;
/// What every kernel can count on. A product of many rows makes use of more.
inline constexpr Int kLeastScratchBytes = 48 << 10;

enum class Kernel : std::uint8_t {
  kFewRowProduct,
  kManyRowProduct,
  kPlainProduct,
  kAttention,
  kPagedAttention,
  kMergeParts,
  kAppend,
  kAlongRows,
  kRotation,
  kPointwise,
  kCopy,
  kLookup,
  kFindLikeliest,
  kAdvance,
};

/// A task's views have this many axes, of which the first ones may have one entry.
inline constexpr Int kAxes = 4;
inline constexpr Int kRowAxis = kAxes - 2;
inline constexpr Int kColumnAxis = kAxes - 1;

/// A place in a view, or its extents.
struct Index {
  Int along[kAxes];
};
struct Operand {
  void* data;
  Int strides[kAxes];  // In elements, which are floats unless it says otherwise.
};

/// As tiled::Expression. It comes last in any arguments, so unused steps are not uploaded.
struct Expression {
  static constexpr Int kMostSteps = 6;
  struct Argument {
    /// kEarly is PackedProduct::early.
    enum Kind : std::uint8_t { kAbsent, kSoFar, kNumber, kView, kEarly };
    Operand view;
    float number;
    Kind kind;
  };
  struct Step {
    Argument arguments[3];
    Function function;
  };

  Int count;
  Step steps[kMostSteps];
};

// A packed matrix is a run of *strips* of columns, and a strip is a run of *blocks* of rows. A
// block is in the order of the tensor cores' registers: see `place_in_block`. One of integers ends
// in a float16 scale and zero for each column, with columns c and c + 8 side by side.

inline constexpr Int kStripColumns = 16;
inline constexpr Int kBlockRows = 32;

/// kF32 is not packed: it is for tables that are too thin for the tensor cores.
enum class Packing : std::uint8_t { kF32, kF16, kBF16, kInt8, kInt4 };

TW_HOST_DEVICE constexpr Int bits_of(Packing packing) {
  return packing == Packing::kInt4 ? 4 : packing == Packing::kInt8 ? 8 : 16;
}
TW_HOST_DEVICE constexpr Int value_bytes(Packing packing) {
  return kStripColumns * kBlockRows * bits_of(packing) / 8;
}
TW_HOST_DEVICE constexpr Int block_bytes(Packing packing) {
  return value_bytes(packing) + (bits_of(packing) < 16 ? kStripColumns * 4 : 0);
}

/// Lane 4 g + t has rows 8 t to 8 t + 7 of columns g and g + 8, as two fragments of four registers.
/// It reads them 16 bytes at a time, so fragments of 16 bits lie apart, and integers together.
constexpr Int place_in_block(Packing packing, Int row, Int column) {
  const Int lane = column % 8 * 4 + row / 8;
  const Int fragment = row % 8 / 4;
  const Int in_fragment = row % 4 / 2 * 4 + column / 8 * 2 + row % 2;
  return 8 * (bits_of(packing) == 16 ? fragment * kLanes + lane : lane * 2 + fragment) +
         in_fragment;
}

/// In a page of one strip, of which each warp takes equally many.
TW_HOST_DEVICE constexpr Int blocks_in_page(Packing packing) {
  return kPageBytes / block_bytes(packing) / kWarps * kWarps;
}

/// A weight is (level * kLevelUnit - zero) * scale. The kernel gets that unit for nothing.
inline constexpr float kLevelUnit = 0x1p-9F;

inline constexpr Int kMixedRun = 64;

/// What a packed matrix's values stand for, as in formats::Coded.
struct Decoding {
  float factor = 1;  // By which they are multiplied.
  bool is_mixed = false;
  const float* balance = nullptr;
  std::uint32_t levels[4] = {};  // A byte for each code of kInt4.
};

/// As tw::Windows.
struct ImageWindows {
  static constexpr Int kImageAxes = 3;
  struct Axis {
    Int image, result, kernel, stride, dilation, pad;
  };
  Axis axes[kImageAxes];
  Int first_row, first_pixel;
  Int channels;  // Zero if there are no windows.
};

/// Which token a row of a decoder's step is.
struct RowPlace {
  std::byte* const* pages;  // Of its sequence.
  Int position;
  Int sequence;
};

/// Runs of so many keys are dealt out in turn to the parts of an attention.
inline constexpr Int kRunOfKeys = 128;

/// Makes a view [heads, rows, parts, group * (size + 2)] stand for the rows that its parts merge
/// to. Only a row's first parts are *live*: those that its position has reached. No other is
/// written.
struct AttentionParts {
  const RowPlace* places;
  Int count;  // Zero if the view is not such.
  Int group, size;
};

/// A product's left operand, as it is read.
struct Left {
  Operand view;
  const float* gain;  // Null if it is not normalised.
  const float* bias;  // Null if the product is to apply 1 / rms to its results instead.
  float epsilon;
  bool centred;
  bool is_vector;  // Whether all of this can be read four floats at a time.
  ImageWindows windows;
  AttentionParts parts;
};

/// A product's scratch memory has its notes, and then a *chunk*: some blocks of its left operand.
inline constexpr Int kProductNoteBytes = 1024;
/// A chunk has each block's rows together, in 16 bits. An odd pitch spreads stores over the banks.
TW_HOST_DEVICE constexpr Int chunk_pitch(Int rows) { return (rows | 1) * 2 * kBlockRows; }
/// Of one warp's sums for one row of one strip.
inline constexpr Int kSumBytes = 4 * kStripColumns;

/// The strips are the task's staged views, in the order in which its kernel takes them.
struct PackedProduct {
  /// How the left operand is read. All but the last take four floats at a time.
  enum class Reading : std::uint8_t {
    kDense,
    kWithGain,  // Few rows that are mixed, or have a norm with no bias.
    kMerged,
    kOtherVectors,
    kAny,
  };
  /// What the epilogue of few rows comes to.
  enum class Ending : std::uint8_t {
    kAddEarly,  // Or nothing, if `early` is null.
    kSiluGate,
    kSteps,
  };
  struct Matrix {
    Decoding decoding;
    Int blocks;  // Of each strip.
    Packing packing;
    Reading reading;
  };

  Left left;
  Operand out;
  Int rows, inner, columns;
  Int strips;        // Of each matrix.
  Int row_bits;      // The rows are at most 2 to this power.
  Int chunk_blocks;  // That fit in shared memory.
  Int chunk_pitch;
  Int page_blocks;  // For many rows, where a page has so many of each strip.

  // Only for few rows.
  Ending ending;
  bool has_gate;
  bool gate_shares_chunk;  // Or else its decoding changes the left operand in another way.
  Int gate_steps;          // So many first steps of the epilogue are the gate's.
  Operand early;  // An operand of the epilogue that is loaded before the sums. May be null.

  Matrix matrices[2];  // Its own, and the gate's.
  Expression epilogue;
};

/// In float32 throughout.
struct PlainProduct {
  Left left;
  Operand right;  // May be null if it is by channel.
  Operand out;
  Index extents;
  Int inner;
  bool by_channel;
  Reduction reduction;
  Expression epilogue;
};

/// Attention takes its queries so many at a time.
inline constexpr Int kQueryTile = 16;

struct Attention {
  Operand query, key, value, out;
  Operand mask, keep;  // May be null.
  Index extents;       // Of the result.
  Int keys, size;
  Int past, before, after;  // As in graph::Attention.
  float scale;
  bool guarded, zeros_if_hidden;
  bool keeps_all_digits;
  bool is_vector;
};

inline constexpr Int kPageTokens = 64;

/// In each page a head has its keys and then its values, token by token, in 16 bits.
struct CacheHead {
  static constexpr Int kPadding = 32;  // Each is filled up with zeros to a multiple of this.

  std::int64_t offset;
  Int key_size, value_size;
  bool is_bf16;

  TW_HOST_DEVICE static Int padded(Int size) { return (size + kPadding - 1) & -kPadding; }
  TW_HOST_DEVICE Int key_pitch() const { return padded(key_size); }
  TW_HOST_DEVICE Int value_pitch() const { return padded(value_size); }
  TW_HOST_DEVICE Int bytes() const { return 2 * kPageTokens * (key_pitch() + value_pitch()); }
  /// In bytes from the start of the position's page.
  TW_HOST_DEVICE std::int64_t key_at(Int position) const {
    return offset + 2 * (position % kPageTokens) * key_pitch();
  }
  TW_HOST_DEVICE std::int64_t value_at(Int position) const {
    return offset + 2 * (kPageTokens * key_pitch() + position % kPageTokens * value_pitch());
  }
};

struct Append {
  Operand key, value;
  const RowPlace* places;
  CacheHead head;
  Int rows;
};

// Paged attention keeps its queries in shared memory, and the keys and values that it appends.
inline constexpr Int kLargestKey = 896;
inline constexpr Int kLargestFreshHead = 256;

/// An operand of paged attention, [rows, group, size], with its tiled::HeadSteps.
struct Heads {
  Operand view;
  const float* gain;  // Null if it is not normalised.
  const float* bias;
  float epsilon;
  bool centred;
  bool interleaved;
  Int pairs;  // Zero if it is not rotated.
  Operand cosines, sines;
};

/// As tiled::PagedAttention, for one head and one part. Rows count from the step's first.
struct PagedAttention {
  Heads query;
  Heads key, value;  // Null, unless it appends them.
  Operand out;
  const RowPlace* places;
  const std::int64_t* first_keys;  // May be null.
  CacheHead head;
  Int first_row, rows, group;
  float scale, soft_cap;
  Int part, parts;
  bool computes_first_keys;  // Whether a task writes them.
  bool may_skip_gate;        // If its part is not live.
};

/// As tiled::MergeParts, for one row of one head.
struct MergeParts {
  Operand view;
  AttentionParts parts;
  Operand out;
};

/// A thread of a norm keeps so many times four values. One warp takes a row if that is enough.
inline constexpr Int kFoursInRegisters = 8;

struct AlongRows {
  enum Kind : std::uint8_t { kLayerNorm, kRmsNorm, kSoftmax, kSum, kMean, kMax };
  Operand x, out;
  Index extents;  // Of x.
  const float* gain;
  const float* bias;
  float epsilon;
  Kind kind;
  /// Whether it is a norm of one matrix, which can be read and written four floats at a time.
  bool is_vector_norm;
};

struct Rotation {
  Operand x, cosines, sines, out;
  Index extents;
  Int pairs;
  bool interleaved;
};

struct Pointwise {
  Operand out;
  Index extents;
  Expression expression;
};

struct Copy {
  Operand from, to;
  Index extents;
  DType from_type, to_type;
};

/// From dense [outer, entries, inner] to dense [outer, count, inner].
struct Lookup {
  const void* data;
  const void* indices;
  void* out;
  Int outer, entries, inner, count;
  Int index_stride;
  DType data_type, index_type, out_type;
};

/// The first of the largest logits. NaN counts as larger than any.
struct Likeliest {
  float logit;
  Int token;
};
struct FindLikeliest {
  const float* logits;  // Of one row.
  Int first, end;
  Likeliest* found;
};

struct StopTokens {
  static constexpr Int kMost = 31;
  Int count;
  Int tokens[kMost];
};

/// The launch's parameter that says how many rows choose their next token on the device.
inline constexpr std::uint32_t kChoosingRows = 0;
/// Stands for a row whose logits were not finite.
inline constexpr Int kNoToken = -1;

/// Ends a round of the token loop: makes the inputs those of the next one.
struct Advance {
  const Likeliest* found;  // [rows, parts]
  Int parts;
  Int input_bytes;
  const StopTokens* stops;
  const std::byte* coming;  // For each round, the inputs of the next one.
  std::byte* inputs;
  std::int64_t* tokens;  // Among them.
  Int* chosen;           // The number of rounds, and then [rounds, choosing rows].
};

inline constexpr std::uint32_t kArgumentBytes = 1008;
static_assert(sizeof(PackedProduct) <= kArgumentBytes && sizeof(PlainProduct) <= kArgumentBytes);

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace tw::gpu
