#pragma once

#include <compare>
#include <cstdint>
#include <optional>

namespace tw::ipu {

/// How a convolution or a pool slides over some images. Their positions are the rows of a matrix,
/// in the order [image][y][x], and their channels are its columns.
struct Window {
  struct Slide {
    std::int32_t input = 1;
    std::int32_t output = 1;
    std::int32_t kernel = 1;
    std::int32_t stride = 1;
    std::int32_t dilation = 1;
    std::int32_t pad = 0;  // Before the first input.

    /// The input that an output reads at one tap of the kernel. Outside the input it is padding.
    std::int64_t source(std::int64_t at, std::int64_t tap) const {
      return at * stride + tap * dilation - pad;
    }
    auto operator<=>(const Slide&) const = default;
  };

  std::int32_t images = 1;
  Slide y = {};
  Slide x = {};
  /// If not zero, each group of so many filters reads its own so many channels. Both are whole
  /// panels, but the last group may have fewer.
  std::int32_t group_channels = 0;
  std::int32_t group_filters = 0;

  /// Of the convolution's channels, how many one filter reads.
  std::int64_t filter_depth(std::int64_t channels) const {
    return group_channels == 0 ? channels : group_channels;
  }
  std::int64_t inputs() const { return std::int64_t{images} * y.input * x.input; }
  std::int64_t outputs() const { return std::int64_t{images} * y.output * x.output; }
  std::int64_t taps() const { return std::int64_t{y.kernel} * x.kernel; }
  /// Whether each output reads just the input at its own position.
  bool is_pointwise() const {
    const auto stays = [](const Slide& s) {
      return s.kernel == 1 && s.stride == 1 && s.pad == 0 && s.input == s.output;
    };
    return stays(y) && stays(x);
  }
  /// Calls `visit(output, input)` for each output, with the input that it reads at this tap, or
  /// with nothing where that is padding.
  template <class Visit>
  void for_each_source(std::int64_t tap, Visit visit) const {
    std::int64_t output = 0;
    for (std::int64_t image = 0; image < images; ++image) {
      for (std::int64_t down = 0; down < y.output; ++down) {
        const std::int64_t row = y.source(down, tap / x.kernel);
        for (std::int64_t across = 0; across < x.output; ++across) {
          const std::int64_t column = x.source(across, tap % x.kernel);
          const bool inside = row >= 0 && row < y.input && column >= 0 && column < x.input;
          visit(output++,
                inside ? std::optional((image * y.input + row) * x.input + column) : std::nullopt);
        }
      }
    }
  }
  auto operator<=>(const Window&) const = default;
};

}  // namespace tw::ipu
