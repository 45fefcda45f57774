// Paged attention as 1,024 tasks, streamed and then replayed, and checked against dense attention.
//
//   paged_attention [TRACE.json]

#include <iostream>

#include "paged_attention/attention.h"

namespace {

bool matches(const char* how, paged_attention::Attention& attention) {
  const double error = attention.take_error();
  std::cout << how << ": the largest difference from dense attention is " << error << '\n';
  return error < 1e-5;
}

bool run(const char* trace) {
  paged_attention::Attention attention(/*sequences=*/16, /*groups=*/256, /*seed=*/1);
  tw::Runtime runtime({.swimlane = trace != nullptr});

  attention.submit(runtime);
  runtime.wait();
  const bool streamed = matches("streamed", attention);
  if (trace != nullptr) tw::write_chrome_trace(runtime.take_swimlane(), trace);

  const tw::TaskGraph graph = runtime.record([&] { attention.submit(runtime); });
  runtime.run(graph);
  return matches("replayed", attention) && streamed;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::cerr << "usage: paged_attention [TRACE.json]\n";
    return 2;
  }
  try {
    return run(argc == 2 ? argv[1] : nullptr) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
