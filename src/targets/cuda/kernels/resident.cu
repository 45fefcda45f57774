#include <tilewright/cuda/detail/list_worker.cuh>

#include "targets/cuda/kernels/attention.cuh"
#include "targets/cuda/kernels/few_row_product.cuh"
#include "targets/cuda/kernels/many_row_product.cuh"
#include "targets/cuda/kernels/moves.cuh"
#include "targets/cuda/kernels/paged.cuh"
#include "targets/cuda/kernels/plain_product.cuh"
#include "targets/cuda/kernels/resident.h"
#include "targets/cuda/kernels/token_loop.cuh"

namespace tw::gpu {
namespace {

template <class Arguments>
__device__ const Arguments& as(const void* arguments) {
  return *static_cast<const Arguments*>(arguments);
}

/// A function that gets the Task is inlined, or the ring's state would have to leave its registers.
struct Kernels {
  using Task = gpu::Task;
  static constexpr std::uint32_t kArgumentBytes = gpu::kArgumentBytes;

  static __device__ __forceinline__ void run(std::uint32_t number, const void* op, Task& task) {
    const auto kernel = static_cast<Kernel>(number);
    // These three have work to do before their gates open.
    if (kernel == Kernel::kFewRowProduct)
      return FewRowMultiplier(task, as<PackedProduct>(op)).run();
    if (kernel == Kernel::kManyRowProduct) return many_row_product(task, as<PackedProduct>(op));
    if (kernel == Kernel::kPagedAttention) return paged_attention(task, as<PagedAttention>(op));

    if (kernel == Kernel::kAlongRows) prefetch_constants(as<AlongRows>(op));
    if (!task.await_producers()) return;
    switch (kernel) {
      case Kernel::kFewRowProduct:
      case Kernel::kManyRowProduct:
      case Kernel::kPagedAttention: return;
      case Kernel::kPlainProduct:
        return plain_product(as<PlainProduct>(op), *Task::scratch<RowStatistics>());
      case Kernel::kAttention: return attention(as<Attention>(op));
      case Kernel::kMergeParts: return merge_parts(as<MergeParts>(op));
      case Kernel::kAppend: return raise_any_overflow(task, append(as<Append>(op)));
      case Kernel::kAlongRows: return along_rows(as<AlongRows>(op));
      case Kernel::kRotation: return rotate(as<Rotation>(op));
      case Kernel::kPointwise: return pointwise(as<Pointwise>(op));
      case Kernel::kCopy: return copy(as<Copy>(op));
      case Kernel::kLookup:
        if (const std::int64_t bad = look_up(as<Lookup>(op)); bad != 0)
          task.raise("an index is out of range", bad);
        return;
      case Kernel::kFindLikeliest:
        return find_likeliest(as<FindLikeliest>(op), Task::scratch<Likeliest>());
      case Kernel::kAdvance:
        if (advance(as<Advance>(op), task.round(), task.parameter(kChoosingRows))) task.stop();
        return;
    }
  }
};

}  // namespace

cuda::detail::ResidentKernel resident_kernel() {
  return cuda::detail::list_kernel<kThreads, Kernels>();
}

}  // namespace tw::gpu
