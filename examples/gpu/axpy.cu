// The smallest complete program: y += 2x in tiles, recorded once and replayed ten times.

#include <cstdio>
#include <tilewright/cuda/runtime.cuh>

struct Axpy {
  static __device__ void run(tw::cuda::Span<const float> x, tw::cuda::Span<float> y, float a) {
    for (auto i = threadIdx.x; i < y.size(); i += blockDim.x) y[i] += a * x[i];
  }
};

int main() try {
  constexpr std::size_t kSize = 1 << 20;
  constexpr std::size_t kTile = 1 << 12;
  tw::cuda::Runtime<tw::cuda::Workers<256>, Axpy> runtime;
  const tw::cuda::Array<float> x(std::vector(kSize, 1.0f));
  const tw::cuda::Array<float> y(std::vector(kSize, 0.0f));

  const tw::cuda::TaskGraph graph = runtime.record([&] {
    for (std::size_t at = 0; at < kSize; at += kTile) {
      runtime.submit<Axpy>("axpy", tw::in(x.span().subspan(at, kTile)),
                           tw::inout(y.span().subspan(at, kTile)), 2.0f);
    }
  });
  for (int i = 0; i < 10; ++i) runtime.launch(graph);
  runtime.wait();

  const bool right = y.to_host() == std::vector(kSize, 20.0f);
  std::printf("%d workers, result %s\n", runtime.workers(), right ? "right" : "WRONG");
  return right ? 0 : 1;
} catch (const tw::RuntimeError& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
