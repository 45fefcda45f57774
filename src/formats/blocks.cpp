// Where each format keeps the parts of a block. GGUF's layouts are those of llama.cpp's ggml.

#include <bit>
#include <cstring>

#include "formats/table.h"

namespace tw::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

using Bytes = const std::uint8_t*;

template <class T>
T read_as(Bytes from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
std::uint32_t half_at(Bytes from) { return read_as<std::uint16_t>(from); }

/// A *plane* has kBits bits of each of its codes. The lowest bits of its kBytes bytes are for the
/// first kBytes codes, and so on. They become the bits from kFirstBit on.
template <int kBits, int kBytes, int kFirstBit = 0>
void read_plane(Bytes __restrict from, std::uint8_t* __restrict codes) {
#pragma GCC unroll 8
  for (int shift = 0; shift < 8; shift += kBits, codes += kBytes) {
#pragma GCC unroll 1  // A loop becomes vector instructions, and an unrolled one may not.
    for (int i = 0; i < kBytes; ++i) {
      const auto part = static_cast<std::uint8_t>(from[i] >> shift & ((1 << kBits) - 1));
      codes[i] = kFirstBit == 0 ? part : codes[i] | part << kFirstBit;
    }
  }
}

template <int kBits>
void read_neighbours(Bytes __restrict from, int count, std::uint8_t* __restrict codes) {
  for (int i = 0; i < count * kBits / 8; ++i) {
    for (int shift = 0; shift < 8; shift += kBits) *codes++ = from[i] >> shift & ((1 << kBits) - 1);
  }
}

void flip_signs(Bytes __restrict from, std::uint8_t* __restrict to, int count) {
  for (int i = 0; i < count; ++i) to[i] = from[i] ^ 0x80;
}

/// GGUF adds its `m`.
std::uint32_t negated_half_at(Bytes from) { return half_at(from) ^ 0x8000; }

/// Reads the scale and the min as they are, and gives what follows them.
Bytes read_floats(const WeightFormat& format, Bytes block, std::uint32_t* fields) {
  for (int i = 0; i < format.float_fields(); ++i, block += format.coding.scale_bits() / 8)
    fields[i] = format.coding.scale_bits() == 32 ? read_as<std::uint32_t>(block) : half_at(block);
  return block;
}

}  // namespace

/// The scale, a plane of the low 4 or 8 bits, and a plane of any higher ones.
void unpack_planes(const WeightFormat& format, Bytes block, Unpacked to) {
  const Bytes planes = read_floats(format, block, to.fields);
  const int bits = format.coding.bits;
  if (format.block_weights == 32) return read_plane<4, 16>(planes, to.codes);
  if (bits == 8) return read_plane<8, 64>(planes, to.codes);
  read_plane<4, 32>(planes, to.codes);
  if (bits == 5) read_plane<1, 8, 4>(planes + 32, to.codes);
  if (bits == 6) read_plane<2, 16, 4>(planes + 32, to.codes);
}

/// Neighbouring codes share a byte.
void unpack_neighbours(const WeightFormat& format, Bytes block, Unpacked to) {
  const Bytes from = read_floats(format, block, to.fields);
  if (format.coding.bits == 2) read_neighbours<2>(from, format.block_weights, to.codes);
  if (format.coding.bits == 4) read_neighbours<4>(from, format.block_weights, to.codes);
  if (format.coding.bits == 8) read_neighbours<8>(from, format.block_weights, to.codes);
}

void unpack_q4_1(const WeightFormat& /*format*/, Bytes block, Unpacked to) {
  to.fields[0] = half_at(block);
  to.fields[1] = negated_half_at(block + 2);
  read_plane<4, 16>(block + 4, to.codes);
}

void unpack_q5(const WeightFormat& format, Bytes block, Unpacked to) {
  to.fields[0] = half_at(block);
  if (format.coding.has_min) to.fields[1] = negated_half_at(block + 2);
  const Bytes high = block + 2 * format.float_fields();
  read_plane<4, 16>(high + 4, to.codes);
  for (int i = 0; i < 4; ++i) {
    // Byte k keeps bit k, and the addition carries that to the top of the byte.
    constexpr std::uint64_t kOnes = 0x0101010101010101;
    const std::uint64_t tops = (high[i] * kOnes & 0x8040201008040201) + 0x7F * kOnes;
    const auto eight = read_as<std::uint64_t>(to.codes + 8 * i) | (tops >> 3 & 0x10 * kOnes);
    std::memcpy(to.codes + 8 * i, &eight, sizeof eight);
  }
}

void unpack_q8_0(const WeightFormat& /*format*/, Bytes block, Unpacked to) {
  to.fields[0] = half_at(block);
  flip_signs(block + 2, to.codes, 32);
}

void unpack_mxfp4(const WeightFormat& /*format*/, Bytes block, Unpacked to) {
  // 2^(byte - 128) as a bfloat16, of which the two least are subnormal.
  to.fields[0] = block[0] < 2 ? 0x20 << block[0] : (block[0] - 1) << 7;
  read_plane<4, 16>(block + 1, to.codes);
}

void unpack_q2_k(const WeightFormat& format, Bytes block, Unpacked to) {
  read_floats(format, block + 80, to.fields);
  for (int group = 0; group < 16; ++group) {
    to.fields[2 + 2 * group] = block[group] & 15;
    to.fields[3 + 2 * group] = block[group] >> 4;
  }
  for (int half = 0; half < 2; ++half)
    read_plane<2, 32>(block + 16 + 32 * half, to.codes + 128 * half);
}

void unpack_q3_k(const WeightFormat& /*format*/, Bytes block, Unpacked to) {
  to.fields[0] = half_at(block + 108);
  std::array<std::uint8_t, 16> factors;
  read_plane<4, 8>(block + 96, factors.data());
  read_plane<2, 4, 4>(block + 104, factors.data());
  for (int group = 0; group < 16; ++group) to.fields[1 + group] = factors[group];
  for (int half = 0; half < 2; ++half)
    read_plane<2, 32>(block + 32 + 32 * half, to.codes + 128 * half);
  read_plane<1, 32, 2>(block, to.codes);
}

/// Q5_K too, which has a plane of fifth bits before the others.
void unpack_q4_k(const WeightFormat& format, Bytes block, Unpacked to) {
  const Bytes factors = read_floats(format, block, to.fields);
  for (int group = 0; group < 4; ++group) {
    for (int which = 0; which < 2; ++which) {
      const int byte = factors[4 * which + group];
      to.fields[2 + 2 * group + which] = byte & 63;
      to.fields[10 + 2 * group + which] = (factors[8 + group] >> 4 * which & 15) | byte >> 6 << 4;
    }
  }
  const bool has_fifth = format.coding.bits == 5;
  for (int quarter = 0; quarter < 4; ++quarter)
    read_plane<4, 32>(block + (has_fifth ? 48 : 16) + 32 * quarter, to.codes + 64 * quarter);
  if (has_fifth) read_plane<1, 32, 4>(block + 16, to.codes);
}

void unpack_q6_k(const WeightFormat& /*format*/, Bytes block, Unpacked to) {
  to.fields[0] = half_at(block + 208);
  for (int group = 0; group < 16; ++group) to.fields[1 + group] = block[192 + group] ^ 0x80;
  for (int half = 0; half < 2; ++half) {
    read_plane<4, 64>(block + 64 * half, to.codes + 128 * half);
    read_plane<2, 32, 4>(block + 128 + 32 * half, to.codes + 128 * half);
  }
}

void unpack_iq4_xs(const WeightFormat& /*format*/, Bytes block, Unpacked to) {
  to.fields[0] = half_at(block);
  const std::uint32_t high = half_at(block + 2);
  const auto low = read_as<std::uint32_t>(block + 4);
  for (int group = 0; group < 8; ++group) {
    to.fields[1 + group] = (low >> 4 * group & 15) | (high >> 2 * group & 3) << 4;
    read_plane<4, 16>(block + 8 + 16 * group, to.codes + 32 * group);
  }
}

}  // namespace tw::formats
