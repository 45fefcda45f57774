#pragma once

#include "kernels/kernels.h"
#include "targets/ipu21/target/window.h"

namespace tw::kernels {

/// The maximum of each window, or its F32 sum times `scale`. Padding does not count.
void pool(const Extent& extent, const ipu::Window& window, bool maximum, float scale,
          const Input& x, const Output& out);

}  // namespace tw::kernels
