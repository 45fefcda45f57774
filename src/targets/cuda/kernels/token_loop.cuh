#pragma once

#include "targets/cuda/kernels/common.cuh"

/// Greedy decoding that stays on the device from step to step.
namespace tw::gpu {

__device__ inline Likeliest likelier(const Likeliest& a, const Likeliest& b) {
  if (a.logit != a.logit || b.logit != b.logit) return {NAN, 0};
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token) ? a : b;
}

__device__ inline Likeliest likeliest_of_lanes(Likeliest own) {
  for (Int step = 1; step < kLanes; step *= 2) {
    own = likelier(own, {__shfl_xor_sync(kAllLanes, own.logit, step),
                         __shfl_xor_sync(kAllLanes, own.token, step)});
  }
  return own;
}

inline __device__ __noinline__ void find_likeliest(const FindLikeliest& op, Likeliest* by_warp) {
  Likeliest best{-INFINITY, INT32_MAX};
#pragma unroll 8
  for (Int token = op.first + thread_id(); token < op.end; token += kThreads)
    best = likelier(best, {op.logits[token], token});
  best = likeliest_of_lanes(best);
  if (lane_id() == 0) by_warp[warp_id()] = best;
  Task::sync();
  if (thread_id() != 0) return;
  for (Int warp = 1; warp < kWarps; ++warp) best = likelier(best, by_warp[warp]);
  *op.found = best;
}

/// Returns, in some thread, whether a row has ended.
inline __device__ __noinline__ bool advance(const Advance& op, Int round, Int rows) {
  const auto* from = reinterpret_cast<const uint4*>(op.coming + round * op.input_bytes);
  for (Int i = thread_id(); i < op.input_bytes / 16; i += kThreads)
    reinterpret_cast<uint4*>(op.inputs)[i] = from[i];
  if (thread_id() == 0) op.chosen[0] = round + 1;
  Task::sync();  // The tokens are among the inputs.

  bool ends = false;
  for (Int row = warp_id(); row < rows; row += kWarps) {
    const Likeliest best = likeliest_of_lanes(op.found[row * op.parts + lane_id() % op.parts]);
    const Int token = fabsf(best.logit) < INFINITY ? best.token : kNoToken;
    ends |=
        token == kNoToken || (lane_id() < op.stops->count && op.stops->tokens[lane_id()] == token);
    if (lane_id() == 0) op.tokens[row] = op.chosen[1 + round * rows + row] = token;
  }
  return ends;
}

}  // namespace tw::gpu
