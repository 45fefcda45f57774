#include "targets/cpu/transfer.h"

#include <cstring>

namespace tw::cpu {
namespace {

template <class Byte>
struct Run {
  Byte* first;
  std::int64_t step;  // In elements.
  DType dtype;
};

void convert_run(std::int64_t count, Run<const std::byte> from, Run<std::byte> to) {
  with_storage(from.dtype, [&]<class From>(From) {
    const auto* source = reinterpret_cast<const From*>(from.first);
    if (to.dtype == DType::kBool) {
      for (std::int64_t i = 0; i < count; ++i)
        to.first[i * to.step] = std::byte{convert<double>(source[i * from.step]) != 0};
      return;
    }
    with_storage(to.dtype, [&]<class To>(To) {
      auto* target = reinterpret_cast<To*>(to.first);
      for (std::int64_t i = 0; i < count; ++i)
        target[i * to.step] = convert<To>(source[i * from.step]);
    });
  });
}

}  // namespace

void transfer(const Frame& frame, const std::array<View, 2>& from_and_to, DType from, DType to) {
  const View& source = from_and_to[0];
  const View& target = from_and_to[1];
  for_each_matrix(from_and_to, [&](const auto& offsets) {
    if (from == DType::kF32 && to == DType::kF32) {
      return kernels::copy(source.extent(-2), source.extent(-1), frame.matrix(source, offsets[0]),
                           frame.matrix<float>(target, offsets[1]));
    }
    for (std::int64_t row = 0; row < source.extent(-2); ++row) {
      const auto start = [&](const View& view, std::int64_t offset, DType dtype) {
        return frame.start_of<std::byte>(view.buffer) +
               (offset + row * view.stride(-2)) * size_of(dtype);
      };
      convert_run(source.extent(-1), {start(source, offsets[0], from), source.stride(-1), from},
                  {start(target, offsets[1], to), target.stride(-1), to});
    }
  });
}

void transfer(std::int64_t count, const std::byte* source, DType from, std::byte* target,
              DType to) {
  if (from != to) return convert_run(count, {source, 1, from}, {target, 1, to});
  std::memcpy(target, source, count * size_of(from));
}

Tensor Frame::read(const View& view, DType dtype) const {
  Tensor result({dtype, view.shape()});
  constexpr BufferId kSource{0};
  constexpr BufferId kResult{1};
  Frame both(2);
  both.set(kSource, starts_[view.buffer]);
  both.set(kResult, result.mutable_span<std::byte>().data());
  const auto views =
      coalesce_together({{kSource, view.layout}, {kResult, dense(view.shape())}}, false);
  transfer(both, {views[0], views[1]}, dtype, dtype);
  return result;
}

}  // namespace tw::cpu
