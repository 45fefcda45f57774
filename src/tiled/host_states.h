#pragma once

#include "tiled/host_executor.h"

/// A decoder's recurrent layers, for the host executor.
namespace tw::tiled {

/// Before its epilogue.
Tensor convolve_on_host(const CausalConv& op, const Tensor& x, const Tensor& taps,
                        HostCache& cache);
Tensor attend_linearly_on_host(const LinearAttention& op, const ReadView& read, HostCache& cache);

}  // namespace tw::tiled
