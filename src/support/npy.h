#pragma once

#include <filesystem>

#include "support/tensor.h"

namespace tw {

/// Reads NumPy's .npy format, versions 1 to 3, in either axis order and either byte order.
Tensor read_npy(const std::filesystem::path& path);
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace tw
