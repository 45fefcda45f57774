#include <tilewright/cuda/array.h>

#include <cstdio>
#include <utility>
#include <vector>

#include "device_test.cuh"

namespace tw::cuda::test {
namespace {

bool sanitized = false;

std::vector<std::pair<const char*, void (*)()>>& tests() {
  static std::vector<std::pair<const char*, void (*)()>> added;
  return added;
}

}  // namespace

bool add_test(const char* name, void (*body)()) {
  tests().emplace_back(name, body);
  return true;
}

bool under_sanitizer() { return sanitized; }

}  // namespace tw::cuda::test

int main(int argc, char** argv) {
  using namespace tw::cuda;
  constexpr int kSkipped = 77;
  test::sanitized = argc == 2 && argv[1] == std::string("--sanitized");
  if (argc > 1 && !test::sanitized) {
    std::fprintf(stderr, "usage: %s [--sanitized]\n", argv[0]);
    return 2;
  }
  try {
    require_device();
  } catch (const tw::RuntimeError& error) {
    std::printf("skipped: %s\n", error.what());
    return kSkipped;
  }

  int failures = 0;
  for (const auto& [name, body] : test::tests()) {
    std::printf("start  %s\n", name);  // So that the log of a test that hangs names it.
    std::fflush(stdout);
    try {
      body();
      std::printf("ok     %s\n", name);
    } catch (const std::exception& error) {
      std::printf("FAILED %s: %s\n", name, error.what());
      ++failures;
    }
    std::fflush(stdout);
  }
  return failures == 0 ? 0 : 1;
}
