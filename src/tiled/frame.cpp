#include "tiled/frame.h"

#include <cstring>

namespace tw::tiled {
namespace {

template <class Byte>
struct Run {
  Byte* first;
  std::int64_t step;  // In elements.
  DType dtype;
};

void convert_each(std::int64_t count, Run<const std::byte> from, Run<std::byte> to) {
  if (from.dtype == to.dtype && from.step == 1 && to.step == 1) {
    std::memcpy(to.first, from.first, count * size_of(from.dtype));
    return;
  }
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

struct Elements {
  std::byte* start;
  Strided layout;
  DType dtype;
};

Elements whole(Tensor tensor, const Shape& shape) {
  return {tensor.mutable_span<std::byte>().data(), dense(shape), tensor.dtype()};
}

void convert_between(const Elements& from, const Elements& to) {
  constexpr BufferId kSource{0};
  constexpr BufferId kTarget{1};
  Frame both(2);
  both.set(kSource, from.start);
  both.set(kTarget, to.start);
  const auto views = coalesce_together({{kSource, from.layout}, {kTarget, to.layout}}, false);
  both.convert({views[0], views[1]}, from.dtype, to.dtype);
}

}  // namespace

void convert_run(std::int64_t count, const std::byte* source, DType from, std::byte* target,
                 DType to) {
  convert_each(count, {source, 1, from}, {target, 1, to});
}

void Frame::convert(const std::array<View, 2>& from_and_to, DType from, DType to) const {
  const View& source = from_and_to[0];
  const View& target = from_and_to[1];
  InterruptCounter interrupts;
  for_each_matrix(from_and_to, [&](const auto& offsets) {
    for (std::int64_t row = 0; row < source.extent(-2); ++row) {
      interrupts.count(source.extent(-1));
      const auto start = [&](const View& view, std::int64_t offset, DType dtype) {
        return starts_[view.buffer] + (offset + row * view.stride(-2)) * size_of(dtype);
      };
      convert_each(source.extent(-1), {start(source, offsets[0], from), source.stride(-1), from},
                   {start(target, offsets[1], to), target.stride(-1), to});
    }
  });
}

Tensor Frame::read(const View& view, DType dtype) const {
  Tensor result({dtype, view.shape()});
  convert_between({starts_[view.buffer], view.layout, dtype}, whole(result, view.shape()));
  return result;
}

void Frame::write(const View& view, DType dtype, const Tensor& values) const {
  convert_between(whole(values, view.shape()), {starts_[view.buffer], view.layout, dtype});
}

}  // namespace tw::tiled
