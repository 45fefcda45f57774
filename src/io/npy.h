#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "support/tensor.h"

namespace tw {

/// Reads NumPy's .npy format, versions 1 to 3, in either axis order and either byte order. Integer
/// types that a model cannot have are widened to one that it can.
Tensor read_npy(const std::filesystem::path& path);

/// The same from any source of `size` bytes. `next(n)` gives the next n of them.
Tensor read_npy(std::int64_t size, const std::function<std::string(std::int64_t)>& next);

/// What comes before the tensor's bytes in a .npy file.
std::string npy_header(const TensorType& type);

}  // namespace tw
