#pragma once

#include "formats/format.h"

/// One row for each format. The targets make their kernels from the codings here.
namespace tw::formats {

using Unpack = void(const WeightFormat& format, const std::uint8_t* block, Unpacked to);
using Encode = void(const WeightFormat& format, std::span<float> row, std::uint8_t* to);

// In blocks.cpp.
Unpack unpack_planes, unpack_q8_0, unpack_q5, unpack_mxfp4, unpack_q2_k, unpack_q3_k, unpack_q4_k,
    unpack_q6_k, unpack_iq4_xs, unpack_q4_1, unpack_neighbours;
// In encode.cpp.
Encode encode_groups, encode_row;

/// Lloyd's levels for groups of 64 normal values whose extreme is the first, plus 64.
inline constexpr Coding::Levels kNormalLevels{0,  15, 25, 33, 40, 47, 53,  59,
                                              64, 70, 76, 82, 89, 97, 106, 119};
/// ggml's for its IQ4 formats, plus 128.
inline constexpr Coding::Levels kIq4Levels{1,   24,  45,  63,  79,  93,  106, 118,
                                           129, 141, 153, 166, 181, 197, 217, 241};
/// Twice the values of a 4-bit float (E2M1), plus 12.
inline constexpr Coding::Levels kFp4Levels{12, 13, 14, 15, 16, 18, 20, 24,
                                           12, 11, 10, 9,  8,  6,  4,  0};

constexpr Coding mixed(int bits, int offset, std::optional<Coding::Levels> levels = {}) {
  return {bits, kMixedRun, offset, levels, DType::kBF16, false, 0, 0, true};
}
constexpr Coding by_row(bool is_mixed) {
  return {8, kMixedRun, 128, {}, DType::kF32, false, 0, 0, is_mixed, true};
}

// clang-format off
inline constexpr WeightFormat
    kFloat32{"F32", 0, 1, 4, {.scale_type = DType::kF32}},
    kFloat16{"F16", 1, 1, 2, {.scale_type = DType::kF16}},
    kBFloat16{"BF16", 30, 1, 2, {.scale_type = DType::kBF16}},
    // What the quantiser makes.
    kMixed4{"mixed4", {}, 64, 34, mixed(4, 64, kNormalLevels), unpack_planes, encode_groups},
    kMixed5{"mixed5", {}, 64, 42, mixed(5, 16), unpack_planes, encode_groups},
    kMixed6{"mixed6", {}, 64, 50, mixed(6, 32), unpack_planes, encode_groups},
    kMixed8{"mixed8", {}, 64, 66, mixed(8, 128), unpack_planes, encode_groups},
    kMixedRows{"mixed_rows8", {}, 64, 68, by_row(true), unpack_planes, encode_row},
    kPlainRows{"rows8", {}, 64, 68, by_row(false), unpack_planes, encode_row};

inline constexpr std::array kFormats{
    kFloat32, kFloat16, kBFloat16, kMixed4, kMixed5, kMixed6, kMixed8, kMixedRows, kPlainRows,
    // GGUF's. The coding is {bits, group, offset, levels, scale type, min, factor bits and offset}.
    WeightFormat{"Q4_0", 2, 32, 18, {4, 32, 8}, unpack_planes},
    WeightFormat{"Q4_1", 3, 32, 20, {4, 32, 0, {}, DType::kF16, true}, unpack_q4_1},
    WeightFormat{"Q5_0", 6, 32, 22, {5, 32, 16}, unpack_q5},
    WeightFormat{"Q5_1", 7, 32, 24, {5, 32, 0, {}, DType::kF16, true}, unpack_q5},
    WeightFormat{"Q8_0", 8, 32, 34, {8, 32, 128}, unpack_q8_0},
    WeightFormat{"Q2_K", 10, 256, 84, {2, 16, 0, {}, DType::kF16, true, 4}, unpack_q2_k},
    WeightFormat{"Q3_K", 11, 256, 110, {3, 16, 4, {}, DType::kF16, false, 6, 32}, unpack_q3_k},
    WeightFormat{"Q4_K", 12, 256, 144, {4, 32, 0, {}, DType::kF16, true, 6}, unpack_q4_k},
    WeightFormat{"Q5_K", 13, 256, 176, {5, 32, 0, {}, DType::kF16, true, 6}, unpack_q4_k},
    WeightFormat{"Q6_K", 14, 256, 210, {6, 16, 32, {}, DType::kF16, false, 8, 128}, unpack_q6_k},
    WeightFormat{"IQ4_NL", 20, 32, 18, {4, 32, 128, kIq4Levels}, unpack_planes},
    WeightFormat{"IQ4_XS", 23, 256, 136, {4, 32, 128, kIq4Levels, DType::kF16, false, 6, 32}, unpack_iq4_xs},
    WeightFormat{"MXFP4", 39, 32, 17, {4, 32, 12, kFp4Levels, DType::kBF16}, unpack_mxfp4},
    // ONNX Runtime's MatMulNBits, without and with zero points. Its files also have other blocks.
    WeightFormat{"nbits", {}, 32, 12, {2, 32, 2, {}, DType::kF32}, unpack_neighbours},
    WeightFormat{"nbits", {}, 32, 16, {2, 32, 2, {}, DType::kF32, true}, unpack_neighbours},
    WeightFormat{"nbits", {}, 32, 20, {4, 32, 8, {}, DType::kF32}, unpack_neighbours},
    WeightFormat{"nbits", {}, 32, 24, {4, 32, 8, {}, DType::kF32, true}, unpack_neighbours},
    WeightFormat{"nbits", {}, 32, 36, {8, 32, 128, {}, DType::kF32}, unpack_neighbours},
    WeightFormat{"nbits", {}, 32, 40, {8, 32, 128, {}, DType::kF32, true}, unpack_neighbours}};
// clang-format on

/// Null if the table has none.
constexpr const WeightFormat* format_of_gguf_type(std::uint32_t type) {
  for (const WeightFormat& format : kFormats) {
    if (format.gguf_type == type) return &format;
  }
  return nullptr;
}

}  // namespace tw::formats
