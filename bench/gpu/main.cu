// The resident kernel beside stream launches and CUDA graphs. See docs/figures.md.

#include <charconv>
#include <map>

#include "harness.cuh"

namespace {

__global__ void probe() {}

bench::Settings describe_device(unsigned seed) {
  using tw::cuda::check;
  tw::cuda::require_device();
  int device = 0;
  int kilohertz = 0;
  int driver = 0;
  cudaDeviceProp properties{};
  cudaFuncAttributes compiled{};
  check(cudaGetDevice(&device), "finding the device");
  check(cudaGetDeviceProperties(&properties, device), "describing the device");
  check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, device), "reading its clock rate");
  check(cudaDriverGetVersion(&driver), "reading the driver's version");
  check(cudaFuncGetAttributes(&compiled, probe), "loading a kernel");
  std::printf("%s: %d multiprocessors, %d MiB of L2, %d MHz; CUDA %d, driver %d; seed %u\n",
              properties.name, properties.multiProcessorCount, properties.l2CacheSize >> 20,
              kilohertz / 1000, CUDART_VERSION, driver, seed);

  bench::Settings settings{.seed = seed,
                           .multiprocessors = properties.multiProcessorCount,
                           .cycles_per_ns = kilohertz / 1e6,
                           .l2_bytes = static_cast<std::size_t>(properties.l2CacheSize),
                           .has_dependent_launch = compiled.ptxVersion >= 90};
  if (!settings.has_dependent_launch) {
    std::printf("Programmatic dependent launch (PDL) is left out: it needs a build for sm_90.\n");
  }
  check(cudaStreamCreate(&settings.stream), "creating a stream");
  return settings;
}

bool parse(std::string_view text, unsigned& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

int main(int argc, char** argv) try {
  using Suite = void (*)(const bench::Settings&);
  const std::map<std::string_view, Suite> suites{{"steps", bench::chain_and_stencils},
                                                 {"attention", bench::paged_attention},
                                                 {"fill", bench::fill_policies}};
  std::vector<Suite> chosen;
  unsigned seed = 1;
  for (int i = 1; i < argc; ++i) {
    if (suites.contains(argv[i])) {
      chosen.push_back(suites.at(argv[i]));
    } else if (argv[i] != std::string_view("--seed") || ++i == argc || !parse(argv[i], seed)) {
      std::fprintf(stderr, "usage: %s [--seed N] [steps] [attention] [fill]\n", argv[0]);
      return 2;
    }
  }
  if (chosen.empty()) chosen = {suites.at("steps"), suites.at("attention"), suites.at("fill")};

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const bench::Settings settings = describe_device(seed);
  for (const Suite suite : chosen) suite(settings);
  return 0;
} catch (const tw::RuntimeError& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
