#include <tilewright/cuda/detail/list_worker.cuh>

#include "targets/cuda/kernels/attention.cuh"
#include "targets/cuda/kernels/moves.cuh"
#include "targets/cuda/kernels/packed_product.cuh"
#include "targets/cuda/kernels/paged.cuh"
#include "targets/cuda/kernels/plain_product.cuh"
#include "targets/cuda/kernels/resident.h"
#include "targets/cuda/kernels/rows.cuh"
#include "targets/cuda/kernels/token_loop.cuh"

namespace tw::gpu {
namespace {

template <class Arguments>
__device__ const Arguments& as(const void* arguments) {
  return *static_cast<const Arguments*>(arguments);
}

/// A function that gets the Task is inlined, or the ring's state would have to leave its registers.
template <Int kMostRows>
struct Kernels {
  using Task = gpu::Task;
  static constexpr std::uint32_t kArgumentBytes = gpu::kArgumentBytes;

  static __device__ __forceinline__ void run(std::uint32_t kernel, const void* op, Task& task) {
    if (threadIdx.x >= kLanes) prefetch(kernel, op);
    if (!task.await_producers()) return;
    switch (static_cast<Kernel>(kernel)) {
      case Kernel::kPackedProduct:
        return PackedMultiplier<kMostRows>(task, as<PackedProduct>(op)).run();
      case Kernel::kPlainProduct:
        return plain_product(as<PlainProduct>(op), *task.scratch<RowStatistics>());
      case Kernel::kAttention: return attention(task, as<Attention>(op));
      case Kernel::kPagedAttention: return paged_attention(task, as<PagedAttention>(op));
      case Kernel::kMergeParts: return merge_parts(as<MergeParts>(op));
      case Kernel::kAppend: return append(task, as<Append>(op));
      case Kernel::kAlongRows: return along_rows(as<AlongRows>(op));
      case Kernel::kRotation: return rotate(as<Rotation>(op));
      case Kernel::kPointwise: return pointwise(as<Pointwise>(op));
      case Kernel::kCopy: return copy(as<Copy>(op));
      case Kernel::kLookup:
        if (const std::int64_t bad = look_up(as<Lookup>(op)); bad != 0)
          task.raise("an index is out of range", bad);
        return;
      case Kernel::kFindLikeliest:
        return find_likeliest(as<FindLikeliest>(op), task.scratch<Likeliest>());
      case Kernel::kAdvance:
        if (advance(as<Advance>(op), task.round(), task.parameter(kChoosingRows))) task.stop();
        return;
    }
  }

  static __device__ __forceinline__ void prefetch(std::uint32_t kernel, const void* op) {
    switch (static_cast<Kernel>(kernel)) {
      case Kernel::kPackedProduct: return prefetch_constants(as<PackedProduct>(op));
      case Kernel::kAlongRows: return prefetch_constants(as<AlongRows>(op));
      case Kernel::kPagedAttention: return prefetch_pages(as<PagedAttention>(op));
      default: return;
    }
  }
};

}  // namespace

cuda::detail::ResidentKernel kernel_for_few_rows() {
  return cuda::detail::list_kernel<kThreads, Kernels<kForFewRows.rows>>();
}
cuda::detail::ResidentKernel kernel_for_many_rows() {
  return cuda::detail::list_kernel<kThreads, Kernels<kForManyRows.rows>>();
}

}  // namespace tw::gpu
