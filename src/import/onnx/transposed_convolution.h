#pragma once

#include "import/onnx/term.h"

namespace tw::onnx {

/// `x` is [n, c, size...], and `weights` [c, filters / groups, kernel...]. The window's pads are
/// not cut off, and each axis of the result is filled with zeros up to a multiple of its stride.
Term convolve_transposed(Builder& b, Term x, Term weights, const graph::Patches& window,
                         std::int64_t groups);

}  // namespace tw::onnx
