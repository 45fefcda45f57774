#pragma once

#include "targets/cuda/kernels/common.cuh"

/// Copies and lookups, which convert as Cast does. Float64 and uint64 stay on the host.
namespace tw::gpu {

/// A value of any other type, exactly.
struct Number {
  bool is_float;
  float real;
  std::int64_t whole;
};

__device__ inline Number read_number(const void* data, Int i, DType type) {
  const auto whole = [&](auto zero) {
    return Number{false, 0, static_cast<const decltype(zero)*>(data)[i]};
  };
  const auto real = [&](auto zero) {
    return Number{true, static_cast<float>(static_cast<const decltype(zero)*>(data)[i]), 0};
  };
  switch (type) {
    case DType::kF32: return real(float{});
    case DType::kF16: return real(__half{});
    case DType::kBF16: return real(__nv_bfloat16{});
    case DType::kI64: return whole(std::int64_t{});
    case DType::kI32: return whole(std::int32_t{});
    case DType::kI16: return whole(std::int16_t{});
    case DType::kI8: return whole(std::int8_t{});
    case DType::kU32: return whole(std::uint32_t{});
    case DType::kU16: return whole(std::uint16_t{});
    default: return whole(std::uint8_t{});
  }
}

__device__ inline std::int64_t towards_zero(float x) {
  if (x != x) return 0;
  return x >= 0x1p63F ? INT64_MAX : x <= -0x1p63F ? INT64_MIN : static_cast<std::int64_t>(x);
}

__device__ inline void write_number(void* data, Int i, DType type, const Number& x) {
  const auto put = [&](auto value) { static_cast<decltype(value)*>(data)[i] = value; };
  const std::int64_t whole = x.is_float ? towards_zero(x.real) : x.whole;
  const float real = x.is_float ? x.real : static_cast<float>(x.whole);
  switch (type) {
    case DType::kF32: return put(real);
    case DType::kF16: return put(__float2half(real));
    case DType::kBF16:  // Rounded once, which a large integer would not be by way of `real`.
      return put(x.is_float ? __float2bfloat16(real) : __ll2bfloat16_rn(whole));
    case DType::kBool: return put(static_cast<std::uint8_t>(real != 0));
    case DType::kI64: return put(whole);
    case DType::kI32:
    case DType::kU32: return put(static_cast<std::uint32_t>(whole));
    case DType::kI16:
    case DType::kU16: return put(static_cast<std::uint16_t>(whole));
    default: return put(static_cast<std::uint8_t>(whole));
  }
}

/// Moves `count` elements. `places(i, from, to)` says where one is and goes. Each thread loads
/// several before it stores any.
template <class Places>
__device__ __forceinline__ void move_elements(Int count, const void* source, DType from_type,
                                              void* target, DType to_type, Places places) {
  constexpr Int kBatch = 4;
  if (from_type != DType::kF32 || to_type != DType::kF32) {
    for (Int i = thread_id(), from = 0, to = 0; i < count; i += kThreads) {
      places(i, from, to);
      write_number(target, to, to_type, read_number(source, from, from_type));
    }
    return;
  }
  for (Int first = thread_id(); first < count; first += kBatch * kThreads) {
    float values[kBatch];
    Int to[kBatch];
#pragma unroll
    for (Int i = 0, from = 0; i < kBatch; ++i) {
      places(min(first + i * kThreads, count - 1), from, to[i]);
      values[i] = static_cast<const float*>(source)[from];
    }
#pragma unroll
    for (Int i = 0; i < kBatch; ++i) {
      if (first + i * kThreads < count) static_cast<float*>(target)[to[i]] = values[i];
    }
  }
}

inline __device__ __noinline__ void copy(const Copy& op) {
  move_elements(count_of(op.extents), op.from.data, op.from_type, op.to.data, op.to_type,
                [&](Int i, Int& from, Int& to) {
                  const Index at = index_in(op.extents, i);
                  from = offset_in(op.from, at);
                  to = offset_in(op.to, at);
                });
}

/// Returns an index that is out of range, if this thread has met one. Zero never is.
inline __device__ __noinline__ std::int64_t look_up(const Lookup& op) {
  std::int64_t bad = 0;
  move_elements(
      op.outer * op.count * op.inner, op.data, op.data_type, op.out, op.out_type,
      [&](Int i, Int& from, Int& to) {
        const Int row = i / op.inner;
        std::int64_t index =
            read_number(op.indices, row % op.count * op.index_stride, op.index_type).whole;
        if (index < -op.entries || index >= op.entries) {
          bad = index;
          index = 0;
        }
        const auto entry = static_cast<Int>(index < 0 ? index + op.entries : index);
        from = (row / op.count * op.entries + entry) * op.inner + i % op.inner;
        to = i;
      });
  return bad;
}

}  // namespace tw::gpu
