#pragma once

#include <tilewright/cuda/list_runtime_base.h>

#include <optional>

namespace tw::cuda::detail {

struct KernelCall {
  ResidentKernel kernel;
  std::size_t shared_bytes;
  ListLaunch launch;
  cudaStream_t stream;
};

/// Launches one task graph again and again, through a CUDA graph of one node, which costs less than
/// a cooperative launch. Calls may differ in their RunOptions only.
class Replay {
 public:
  void launch(KernelCall call, const RunOptions& options);

 private:
  struct Destroy {
    void operator()(cudaGraph_t graph) const;
    void operator()(cudaGraphExec_t executable) const;
  };

  void instantiate(const cudaKernelNodeParams& parameters);

  std::optional<RunOptions> last_;
  std::unique_ptr<CUgraph_st, Destroy> graph_;
  std::unique_ptr<CUgraphExec_st, Destroy> executable_;
  cudaGraphNode_t node_ = nullptr;
};

}  // namespace tw::cuda::detail
