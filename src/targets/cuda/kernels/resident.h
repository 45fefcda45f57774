#pragma once

#include <tilewright/cuda/runtime_base.h>

namespace tw::gpu {

cuda::detail::ResidentKernel resident_kernel();

}  // namespace tw::gpu
