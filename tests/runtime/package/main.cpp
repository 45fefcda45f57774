#include <tilewright/runtime.h>

#include <vector>

int main() {
  tw::Runtime runtime({.workers = 2});
  std::vector<float> x(1024, 1), y(1024);
  const auto axpy = [](std::span<const float> from, std::span<float> to, float a) {
    for (std::size_t i = 0; i < from.size(); ++i) to[i] += a * from[i];
  };
  const auto submit = [&] {
    runtime.submit("axpy", axpy, tw::in(std::span(x)), tw::inout(std::span(y)), 2.0F);
  };
  submit();
  runtime.wait();
  auto graph = runtime.record(submit);
  runtime.run(graph);
  runtime.run(graph);
  return y == std::vector<float>(1024, 6) ? 0 : 1;
}
