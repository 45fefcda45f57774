// Which lane holds which value comes from CuTe's description of each instruction, so this shares no
// index arithmetic with the kernels.

#include <array>
#include <bit>
#include <cute/tensor.hpp>

#include "support/half.h"
#include "targets/cuda/kernels/tensor_cores.cuh"

namespace tw::gpu {
namespace {

/// For each lane and each of its values, a place in a matrix that is stored column by column.
template <class Layout>
auto places_in() {
  std::array<std::array<int, cute::size(Layout{}) / 32>, 32> places{};
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < std::ssize(places[lane]); ++i) places[lane][i] = Layout{}(lane, i);
  }
  return places;
}

template <class Element>
float value_in(const std::uint32_t* registers, int i) {
  if constexpr (std::is_same_v<Element, cutlass::tfloat32_t>) {
    return std::bit_cast<float>(registers[i] & ~0x1FFFU);
  } else {
    const std::uint32_t bits = registers[i / 2] >> i % 2 * 16;
    if (std::is_same_v<Element, cutlass::bfloat16_t>) return std::bit_cast<float>(bits << 16);
    return static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits)));
  }
}

}  // namespace

template <class Instruction>
void multiply_fragments(void* const* lanes) {
  using Traits = cute::MMA_Traits<Instruction>;
  constexpr int kInner = cute::size<2>(typename Traits::Shape_MNK{});
  static const auto a_places = places_in<typename Traits::ALayout>();
  static const auto b_places = places_in<typename Traits::BLayout>();
  static const auto sum_places = places_in<typename Traits::CLayout>();

  std::array<float, 16 * kInner> a;
  std::array<float, 8 * kInner> b;
  for (int lane = 0; lane < 32; ++lane) {
    const auto& own = *static_cast<const Fragments*>(lanes[lane]);
    for (int i = 0; i < kInner / 2; ++i)
      a[a_places[lane][i]] = value_in<typename Traits::ValTypeA>(own.a, i);
    for (int i = 0; i < kInner / 4; ++i)
      b[b_places[lane][i]] = value_in<typename Traits::ValTypeB>(own.b, i);
  }
  if (emulator::present.fault == emulator::Fault::kWrongProducts) a[0] = 0;
  std::array<float, 16 * 8> sums{};
  for (int n = 0; n < 8; ++n) {
    for (int k = 0; k < kInner; ++k) {
      for (int m = 0; m < 16; ++m) sums[n * 16 + m] += a[k * 16 + m] * b[k * 8 + n];
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 4; ++i)
      static_cast<Fragments*>(lanes[lane])->sums[i] += sums[sum_places[lane][i]];
  }
}

template void multiply_fragments<cute::SM80_16x8x16_F32F16F16F32_TN>(void* const*);
template void multiply_fragments<cute::SM80_16x8x16_F32BF16BF16F32_TN>(void* const*);
template void multiply_fragments<cute::SM80_16x8x8_F32TF32TF32F32_TN>(void* const*);

}  // namespace tw::gpu
