#pragma once

#include <tilewright/cuda/runtime_base.h>

namespace tw::gpu {

cuda::detail::ResidentKernel kernel_for_few_rows();
cuda::detail::ResidentKernel kernel_for_many_rows();

}  // namespace tw::gpu
