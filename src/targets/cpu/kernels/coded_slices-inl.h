// Reading a slice of a CodedMatrix, compiled once for each instruction set.

#if defined(TW_KERNELS_CODED_SLICES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TW_KERNELS_CODED_SLICES_INL_H
#undef TW_KERNELS_CODED_SLICES_INL_H
#else
#define TW_KERNELS_CODED_SLICES_INL_H
#endif

#include "formats/table.h"
#include "support/error.h"
#include "targets/cpu/kernels/coded_matrix.h"
#include "targets/cpu/kernels/narrow_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tw::kernels::HWY_NAMESPACE {

inline constexpr std::int64_t kUnitRows = CodedMatrix::kUnitRows;
inline constexpr std::int64_t kSliceRows = CodedMatrix::kSliceRows;
inline constexpr int kStepsInUnit = kUnitRows / 4;
inline constexpr int kLeastGroup = 16;

/// As much of a coding as the code of a kernel depends on.
struct CodeShape {
  int bits;
  bool has_table;
  int group;
  bool has_min;
  bool is_small;  // Whether its levels are below 128.

  constexpr bool operator==(const CodeShape&) const = default;
};
constexpr CodeShape shape_of(const formats::Coding& coding) {
  return {coding.bits, coding.levels.has_value(), coding.group, coding.has_min,
          coding.largest_level() < 128};
}

/// Calls `work.operator()<shape>()` with the shape of the first format in the table that `fits`.
template <std::size_t kRow = 0, class Fits, class Work>
HWY_INLINE void with_code_shape(const Fits& fits, const Work& work) {
  if constexpr (kRow == formats::kFormats.size()) {
    throw InternalError("no row of the table of formats has this coding");
  } else {
    constexpr formats::Coding kCoding = formats::kFormats[kRow].coding;
    if constexpr (kCoding.bits > 0) {
      if (fits(shape_of(kCoding))) return work.template operator()<shape_of(kCoding)>();
    }
    with_code_shape<kRow + 1>(fits, work);
  }
}

/// The codes of some strips, `pitch` apart.
struct Codes {
  const std::byte* first;
  std::int64_t pitch;
};

/// Gives the levels of a step, a byte for each.
template <int kBits, bool kHasTable>
class LevelReader {
 public:
  static constexpr std::int64_t kUnitBytes = kBits * kVectorBytes;

  HWY_INLINE explicit LevelReader(const formats::Coding& coding) {
    if constexpr (kHasTable) table_ = table_of(coding.levels.value().data());
  }

  HWY_INLINE Words operator()(const std::byte* unit, int step) const {
    Words codes = part(low_plane(kBits), unit, step);
    if (high_plane(kBits).bits > 0) codes = hn::Or(codes, part(high_plane(kBits), unit, step));
    if constexpr (kHasTable) codes = look_up(table_, codes);
    return codes;
  }

 private:
  static HWY_INLINE Words part(Plane plane, const std::byte* unit, int step) {
    const Words word = load_words(unit + plane.word(step) * kVectorBytes);
    if (plane.bits == 8) return word;
    const int down = plane.shift(step) - plane.first_bit;
    return hn::And(down == 0  ? word
                   : down > 0 ? hn::ShiftRightSame(word, down)
                              : hn::ShiftLeftSame(word, -down),
                   each_byte(((1 << plane.bits) - 1) << plane.first_bit));
  }

  ByteTable table_{};
};

/// A slice with a byte for each level, less `offset`.
struct SliceOfBytes {
  static constexpr std::int64_t kPitch = kSliceRows * kLanes;
  alignas(64) std::array<std::byte, kStrips * kPitch> bytes;

  Codes fill(const CodedMatrix& matrix, const CodedMatrix::Slice& slice, int offset) {
    const CodeShape own = shape_of(matrix.format().coding);
    with_code_shape(
        [&](const CodeShape& row) {
          return row.bits == own.bits && row.has_table == own.has_table;
        },
        [&]<CodeShape kShape>() { fill<kShape.bits, kShape.has_table>(matrix, slice, offset); });
    return {bytes.data(), kPitch};
  }

  template <int kBits, bool kHasTable>
  HWY_NOINLINE void fill(const CodedMatrix& matrix, const CodedMatrix::Slice& slice, int offset) {
    const LevelReader<kBits, kHasTable> read(matrix.format().coding);
    for (int strip = 0; strip < kStrips; ++strip) {
      const std::byte* unit = slice.codes + strip * matrix.pitch();
      std::byte* to = &bytes[strip * kPitch];
      for (std::int64_t rows = slice.rows; rows > 0; rows -= kUnitRows, unit += read.kUnitBytes) {
#pragma GCC unroll 8
        for (int step = 0; step < kStepsInUnit; ++step, to += kVectorBytes)
          store_words(subtract_bytes(read(unit, step), offset), to);
      }
    }
  }
};

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the target attribute of its vectors.

/// A slice's formats::GroupScale, as [group][kWidth].
class SliceScales {
 public:
  HWY_INLINE const float* scales() const { return scales_.data(); }
  /// From a scale to its min.
  static constexpr std::int64_t kToMin = kSliceRows / kLeastGroup * kWidth;

  HWY_NOINLINE void fill(const CodedMatrix& matrix, const CodedMatrix::Slice& slice) {
    const formats::WeightFormat& format = matrix.format();
    const formats::Coding coding = format.coding;
    Fields fields{slice.fields, matrix.pitch()};
    const V factor_offset = splat(static_cast<float>(coding.factor_offset));
    float* to = scales_.data();
    for (std::int64_t rows = slice.rows; rows > 0; rows -= format.block_weights) {
      V scales[kStrips];
      V mins[kStrips];
      for (V& min : mins) min = splat(0);
      fields.read_floats(coding, scales);
      if (coding.has_min) fields.read_floats(coding, mins);
      for (int row = 0; row < format.block_weights; row += coding.group, to += kWidth) {
        fields.write_group(scales, coding.factor_bits, factor_offset, to);
        if (coding.has_min) fields.write_group(mins, coding.factor_bits, splat(0), to + kToMin);
      }
    }
  }

 private:
  struct Fields {
    const std::byte* word;
    std::int64_t pitch;
    int used = 0;

    /// Calls `use(strip, the next field)`.
    template <class Use>
    HWY_INLINE void read(int bits, const Use& use) {
      const Words mask = words(static_cast<std::int32_t>(~0U >> (32 - bits)));
      const bool is_split = used + bits > 32;
#pragma GCC unroll 3
      for (int strip = 0; strip < kStrips; ++strip) {
        const std::byte* own = word + strip * pitch;
        Words found = shifted_down(load_words(own), used);
        if (is_split)
          found = hn::Or(found, hn::ShiftLeftSame(load_words(own + kVectorBytes), 32 - used));
        use(strip, hn::And(found, mask));
      }
      word += (used + bits) / 32 * kVectorBytes;
      used = (used + bits) % 32;
    }

    HWY_INLINE void read_floats(const formats::Coding& coding, V* to) {
      read(
          coding.scale_bits(), [&](int strip, Words bits) HWY_ATTR __attribute__((always_inline)) {
            to[strip] = coding.scale_type == DType::kF32    ? from_bits(bits)
                        : coding.scale_type == DType::kBF16 ? half_of(bits, 0)
                                                            : from_float16_bits(bits);
          });
    }

    HWY_INLINE void write_group(const V* of_block, int factor_bits, V offset, float* to) {
      if (factor_bits == 0) {
#pragma GCC unroll 3
        for (int strip = 0; strip < kStrips; ++strip) store(of_block[strip], to + strip * kLanes);
        return;
      }
      read(
          factor_bits, [&](int strip, Words factor) HWY_ATTR __attribute__((always_inline)) {
            store(hn::Mul(of_block[strip], hn::Sub(to_floats(factor), offset)),
                  to + strip * kLanes);
          });
    }
  };

  alignas(64) std::array<float, 2 * kToMin> scales_;
};

// NOLINTEND(modernize-avoid-c-arrays)

/// Fetches weights that come later, a little at a time, so that memory is busy at an even pace.
struct Fetcher {
  Codes next;
  std::int64_t step;

  HWY_INLINE void fetch() {
    for (std::int64_t byte = 0; byte < step; byte += kLineBytes) {
#pragma GCC unroll 3
      for (int strip = 0; strip < kStrips; ++strip)
        __builtin_prefetch(next.first + strip * next.pitch + byte);
    }
    next.first += step;
  }
};

}  // namespace tw::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
