// Runs a session of each target from tasks of the program's own runtime, and prints the results.

#include <tilewright/runtime.h>
#include <tilewright/session.h>

#include <algorithm>
#include <array>
#include <iostream>

namespace {

constexpr std::size_t kValues = 3 * 24;
using Result = std::array<float, kValues>;

void print_results(const char* model) {
  tw::Session cpu(model, {.target = tw::Target::kCpu, .threads = 2});
  tw::Session chip(model, {.tiles = 16});
  const auto infer = [](std::span<float> result, tw::Session* session) {
    const std::array<std::int64_t, 3> ids{4, 0, 2};
    const std::array<bool, 3> mask{true, true, true};
    const auto outputs =
        session->run({{"input_ids", ids, {1, 3}}, {"attention_mask", mask, {1, 3}}});
    std::ranges::copy(outputs[0].values<const float>().first(kValues), result.begin());
  };
  std::array<Result, 2> results{};
  tw::Runtime runtime({.workers = 2});
  runtime.submit("cpu", infer, tw::out(std::span<float>(results[0])), &cpu);
  runtime.submit("ipu21", infer, tw::out(std::span<float>(results[1])), &chip);
  runtime.wait();
  for (const Result& result : results) {
    for (const float value : result) std::cout << value << '\n';
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  try {
    print_results(argv[1]);
  } catch (const tw::Error& error) {
    std::cerr << "refused: " << error.what() << '\n';
    return 1;
  }
}
