#pragma once

// It copies its unused elements too, on purpose, which GCC takes for a fault.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <absl/container/inlined_vector.h>
#pragma GCC diagnostic pop
#include <tilewright/dtype.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "support/bfloat16.h"
#include "support/half.h"
#include "support/interrupt.h"

namespace tw {

/// Whether a model can have it. Any number may be asked about.
inline bool is_model_type(DType dtype) { return dtype <= DType::kU64 && dtype != DType::kF8; }

std::string_view name_of(DType dtype);
int size_of(DType dtype);
bool is_float(DType dtype);
/// Between casts, values of these types may be held in float32.
inline bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }

/// Compiling for a new shape copies thousands of these, so ordinary ones stay off the heap.
using Shape = absl::InlinedVector<std::int64_t, 5>;

/// As std::erase_if, which takes only the standard containers.
template <class Predicate>
void erase_if(Shape& list, Predicate is_unwanted) {
  list.erase(std::remove_if(list.begin(), list.end(), is_unwanted), list.end());
}

inline constexpr std::int64_t kMaxElements = (std::int64_t{1} << 31) - 1;
inline constexpr int kMaxRank = 16;

/// Throws for a negative extent, or past kMaxRank or kMaxElements.
std::int64_t element_count(std::span<const std::int64_t> shape);
Shape dense_strides(const Shape& shape);
/// NumPy's broadcasting. Throws if the shapes disagree.
Shape broadcast(const Shape& a, const Shape& b);
/// The strides that read a dense `from` as if it were broadcast to `to`.
Shape broadcast_strides(const Shape& from, const Shape& to);
std::string to_string(const Shape& shape);

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  std::int64_t count() const { return element_count(shape); }
  std::int64_t bytes() const { return count() * size_of(dtype); }
  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};
std::string to_string(const TensorType& type);

/// Calls `work` with a value of a type that holds any of `dtype` exactly.
template <class Work>
decltype(auto) with_widest(DType dtype, Work&& work) {
  if (is_float(dtype)) return work(double{});
  return dtype == DType::kU64 ? work(std::uint64_t{}) : work(std::int64_t{});
}

/// Calls `work` with a value of the C++ type that stores `dtype`.
template <class Work>
decltype(auto) with_storage(DType dtype, Work&& work) {
  switch (dtype) {
    case DType::kF32: return work(float{});
    case DType::kF16: return work(Half{});
    case DType::kBF16: return work(BFloat16{});
    case DType::kF64: return work(double{});
    case DType::kI64: return work(std::int64_t{});
    case DType::kI32: return work(std::int32_t{});
    case DType::kI8: return work(std::int8_t{});
    case DType::kI16: return work(std::int16_t{});
    case DType::kU16: return work(std::uint16_t{});
    case DType::kU32: return work(std::uint32_t{});
    case DType::kU64: return work(std::uint64_t{});
    default: return work(std::uint8_t{});
  }
}

/// A numeric conversion that is defined for every value: a float becomes the nearest int64
/// towards zero, and narrower integers wrap.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, To>) {
    return value;
  } else if constexpr (std::is_same_v<From, Half> || std::is_same_v<From, BFloat16>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Half>) {
    return nearest_half(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return BFloat16(static_cast<double>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<std::int64_t>;
    if (std::isnan(value)) return 0;
    if (std::is_same_v<To, std::uint64_t> && value >= 0x1p63)
      return value >= 0x1p64 ? std::numeric_limits<To>::max() : static_cast<To>(value);
    return static_cast<To>(value >= 0x1p63    ? Limits::max()
                           : value <= -0x1p63 ? Limits::min()
                                              : static_cast<std::int64_t>(value));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  }
}

/// Calls `work(first, end)` for stretches of [0, count), between which Ctrl-C may end a run.
template <class Work>
void in_stretches(std::size_t count, const Work& work) {
  constexpr std::size_t kStretch = 1 << 20;
  for (std::size_t first = 0; first < count; first += kStretch) {
    if (first > 0) check_interrupt();
    work(first, std::min(count, first + kStretch));
  }
}

class ByteSource;

/// Dense row-major data. Copies share their bytes, so write only to a tensor you just made.
class Tensor {
 public:
  Tensor() : Tensor(TensorType{}) {}
  /// Filled with zeros.
  explicit Tensor(TensorType type);
  /// Throws unless `bytes` has exactly the size of `type`.
  Tensor(TensorType type, std::string bytes);
  /// Left in its file, or other source, until something asks for all of it, which may throw.
  Tensor(TensorType type, std::shared_ptr<const ByteSource> file);

  template <class Values>
  static Tensor from(TensorType type, const Values& values) {
    using T = typename Values::value_type;
    Tensor result(std::move(type));
    const bool boolean = result.dtype() == DType::kBool;
    with_storage(result.dtype(), [&]<class Stored>(Stored) {
      const auto out = result.mutable_span<Stored>();
      in_stretches(out.size(), [&out, &values, boolean](std::size_t first, std::size_t end) {
        for (std::size_t i = first; i < end; ++i)
          out[i] = convert<Stored>(boolean ? static_cast<T>(values.at(i) != 0) : values.at(i));
      });
    });
    return result;
  }
  static Tensor filled(TensorType type, double value);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  std::int64_t count() const { return storage_->size / size_of(type_.dtype); }
  std::string_view bytes() const { return storage_->whole(); }
  /// Whether another tensor has these bytes too.
  bool is_shared() const { return storage_.use_count() > 1; }
  /// The same for all tensors that share these bytes. Asking loads nothing.
  const void* identity() const { return storage_.get(); }
  bool is_in_file() const { return storage_->file && !storage_->loaded; }
  /// Where its bytes are read from. Null if they are only in memory.
  const ByteSource* source() const { return storage_->file.get(); }
  /// Tells its bytes from any others, without loading them.
  std::uint64_t fingerprint() const;
  /// For a tensor that has just been read: notes where it can be read again.
  void remember_file(std::shared_ptr<const ByteSource> file);
  /// The same tensor, left in its file. Nothing if it has none.
  std::optional<Tensor> unloaded() const;
  /// A copy of `count` elements, as a vector. The rest may stay in their file.
  Tensor part(std::int64_t first, std::int64_t count) const;

  template <class T>
  std::span<const T> span() const {
    return {reinterpret_cast<const T*>(storage_->whole().data()), storage_->size / sizeof(T)};
  }
  template <class T>
  std::span<T> mutable_span() {
    return {reinterpret_cast<T*>(storage_->whole().data()), storage_->size / sizeof(T)};
  }

  /// Whether every element is `value`, once it is converted to that type.
  template <class T>
  bool is_all(T value) const {
    return std::ranges::count(to<T>(), value) == count();
  }

  /// Every element, converted.
  template <class T, class List = std::vector<T>>
  List to() const {
    List values;
    values.reserve(count());
    with_storage(dtype(), [&]<class Stored>(Stored) {
      const auto in = span<Stored>();
      in_stretches(in.size(), [&](std::size_t first, std::size_t end) {
        values.resize(end);
        for (std::size_t i = first; i < end; ++i) values[i] = convert<T>(in[i]);
      });
    });
    return values;
  }

  Shape to_shape() const { return to<std::int64_t, Shape>(); }

  Tensor reshaped(Shape shape) const;
  Tensor cast(DType dtype) const;

  /// The same type and the same bits.
  bool operator==(const Tensor& other) const;

 private:
  struct Storage {
    std::string& whole() {
      if (file && !loaded) load();
      return bytes;
    }
    void load();

    std::int64_t size = 0;
    std::string bytes;
    std::shared_ptr<const ByteSource> file;
    std::mutex loading;
    std::atomic<bool> loaded = false;  // Set under `loading`, and publishes `bytes`.
  };

  void own(std::string bytes);

  TensorType type_;
  std::shared_ptr<Storage> storage_;
};

template <class Values>
Tensor vector_of(DType dtype, const Values& values) {
  return Tensor::from({dtype, {std::ssize(values)}}, values);
}

using NamedTensors = std::map<std::string, Tensor>;

}  // namespace tw
