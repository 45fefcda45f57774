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

/// A decoding step and a program of many rows each have a resident kernel of their own, since a
/// product's sums take registers and its rows take shared memory.
struct Residence {
  Int rows;  // The most in one task of a product.
  Int scratch_bytes;
};
inline constexpr Residence kForFewRows{8, 40 << 10};
inline constexpr Residence kForManyRows{64, 72 << 10};

enum class Kernel : std::uint8_t {
  kPackedProduct,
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
    enum Kind : std::uint8_t { kAbsent, kSoFar, kNumber, kView };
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
// block has its columns one after another. One of integers ends in a float16 scale and zero for
// each.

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

/// A product's left operand, as it is read.
struct Left {
  static constexpr Int kMostNormalizedRows = 8;

  Operand view;
  const float* gain;  // Null if it is not normalised.
  const float* bias;
  float epsilon;
  bool centred;
  bool is_vector;  // Whether all of this can be read four floats at a time.
  ImageWindows windows;
};

/// A warp loads so many values of a row at once.
inline constexpr Int kSegment = 4 * kLanes;
/// A product keeps its notes in the first bytes of the scratch memory.
inline constexpr Int kProductNoteBytes = 1024;
/// Of a row of the left operand in shared memory. The padding spreads rows over the banks.
TW_HOST_DEVICE constexpr Int chunk_pitch(Int blocks) {
  return (blocks * kBlockRows + kSegment - 1) / kSegment * kSegment * 2 + 64;
}

/// At most one strip for each warp. The strips are the task's staged view.
struct PackedProduct {
  Left left;
  Operand out;
  Int rows, inner, columns;
  Int blocks;        // Of each strip.
  Int page_blocks;   // Likewise.
  Int chunk_blocks;  // Of the left operand that fit in shared memory: whole pages.
  Decoding decoding;
  Packing packing;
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

/// Which token a row of a decoder's step is.
struct RowPlace {
  std::byte* const* pages;  // Of its sequence.
  Int position;
  Int sequence;
};

/// In each page a head has its keys and then its values, token by token, in 16 bits.
struct CacheHead {
  static constexpr Int kPadding = 32;  // Each is filled up with zeros to a multiple of this.

  std::int64_t offset;
  Int key_size, value_size;
  bool is_bf16;

  TW_HOST_DEVICE Int key_pitch() const { return (key_size + kPadding - 1) / kPadding * kPadding; }
  TW_HOST_DEVICE Int value_pitch() const {
    return (value_size + kPadding - 1) / kPadding * kPadding;
  }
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

inline constexpr Int kRunOfKeys = 256;

/// One of the parts to which runs of keys are dealt out in turn.
struct KeyPart {
  Int index = 0;
  Int count = 1;

  /// How many keys of this part come before a position.
  TW_HOST_DEVICE Int keys_before(Int position) const {
    const Int round = count * kRunOfKeys;
    const Int into_run = position % round - index * kRunOfKeys;
    return position / round * kRunOfKeys + (into_run < 0            ? 0
                                            : into_run < kRunOfKeys ? into_run
                                                                    : kRunOfKeys);
  }
  TW_HOST_DEVICE Int position_of(Int key) const {
    return (key / kRunOfKeys * count + index) * kRunOfKeys + key % kRunOfKeys;
  }
};

/// As tiled::PagedAttention, for one head and one part.
struct PagedAttention {
  Operand query, out;
  const RowPlace* places;
  const std::int64_t* first_keys;  // May be null.
  CacheHead head;
  Int rows, group;
  float scale, soft_cap;
  bool is_vector;
  KeyPart part;
};

/// As tiled::MergeParts, for one row of one head.
struct MergeParts {
  Operand parts, out;
  Int count, group, size;
};

struct AlongRows {
  enum Kind : std::uint8_t { kLayerNorm, kRmsNorm, kSoftmax, kSum, kMean, kMax };
  Operand x, out;
  Index extents;  // Of x.
  const float* gain;
  const float* bias;
  float epsilon;
  Kind kind;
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

inline constexpr std::uint32_t kArgumentBytes = 896;
static_assert(sizeof(PackedProduct) <= kArgumentBytes && sizeof(PlainProduct) <= kArgumentBytes);

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace tw::gpu
