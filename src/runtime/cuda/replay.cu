#include <tilewright/cuda/array.h>

#include "runtime/cuda/replay.h"

namespace tw::cuda::detail {
namespace {

void launch_directly(KernelCall call) {
  void* argument = &call.launch;
  check(cudaLaunchCooperativeKernel(call.kernel.entry, call.launch.workers, call.kernel.threads,
                                    &argument, call.shared_bytes, call.stream),
        "launching the resident kernel");
}

}  // namespace

// Like FreeOnDevice, these have nobody to report to.
void Replay::Destroy::operator()(cudaGraph_t graph) const {
  static_cast<void>(cudaGraphDestroy(graph));
}
void Replay::Destroy::operator()(cudaGraphExec_t executable) const {
  static_cast<void>(cudaGraphExecDestroy(executable));
}

void Replay::launch(KernelCall call, const RunOptions& options) {
  // Making the CUDA graph takes longer than a launch, and many graphs run only once.
  if (!last_) {
    launch_directly(call);
    last_ = options;
    return;
  }
  void* argument = &call.launch;
  cudaKernelNodeParams parameters{};
  parameters.func = const_cast<void*>(call.kernel.entry);
  parameters.gridDim = call.launch.workers;
  parameters.blockDim = call.kernel.threads;
  parameters.sharedMemBytes = call.shared_bytes;
  parameters.kernelParams = &argument;
  if (!executable_) {
    instantiate(parameters);
  } else if (options != *last_) {
    // Launches that are already queued keep the parameters that they had.
    check(cudaGraphExecKernelNodeSetParams(executable_.get(), node_, &parameters),
          "passing run parameters");
  }
  last_ = options;
  check(cudaGraphLaunch(executable_.get(), call.stream), "launching the resident kernel");
}

void Replay::instantiate(const cudaKernelNodeParams& parameters) {
  constexpr std::string_view kDoing = "making a CUDA graph of the resident kernel";
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0), kDoing);
  graph_.reset(graph);
  check(cudaGraphAddKernelNode(&node_, graph, nullptr, 0, &parameters), kDoing);
  cudaKernelNodeAttrValue all_resident{};
  all_resident.cooperative = 1;
  check(cudaGraphKernelNodeSetAttribute(node_, cudaKernelNodeAttributeCooperative, &all_resident),
        kDoing);
  cudaGraphExec_t executable = nullptr;
  check(cudaGraphInstantiate(&executable, graph, 0), kDoing);
  executable_.reset(executable);
}

}  // namespace tw::cuda::detail
