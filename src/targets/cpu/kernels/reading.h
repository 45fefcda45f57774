#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

/// Kernels that only read.
namespace tw::kernels {

/// The first place of the largest value. Nothing if any is NaN.
std::optional<std::int64_t> place_of_largest(std::span<const float> values);

/// The sum of exp(value - largest), for values whose `largest` is finite.
double sum_of_exponentials(std::span<const float> values, float largest);

/// The least and the largest of the values and zero. Both are NaN if any value is.
std::array<float, 2> extremes_of(std::span<const float> values);

/// Brings every cache line of a packed matrix's strips, `pitch` apart, to this core, with the
/// products' own prefetch. The result is only so that the loads are made.
std::int32_t read_streams(const std::byte* first, std::int64_t length, std::int64_t pitch);

}  // namespace tw::kernels
