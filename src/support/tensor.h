#pragma once

#include <tilewright/dtype.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "support/half.h"

namespace tw {

/// The types that a model can have.
inline constexpr int kDTypeCount = static_cast<int>(DType::kBool) + 1;

std::string_view name_of(DType dtype);
int size_of(DType dtype);
bool is_float(DType dtype);

using Shape = std::vector<std::int64_t>;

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

/// Calls `work` with a value of the C++ type that stores `dtype`.
template <class Work>
decltype(auto) with_storage(DType dtype, Work&& work) {
  switch (dtype) {
    case DType::kF32: return work(float{});
    case DType::kF16: return work(Half{});
    case DType::kF64: return work(double{});
    case DType::kI64: return work(std::int64_t{});
    case DType::kI32: return work(std::int32_t{});
    case DType::kI8: return work(std::int8_t{});
    default: return work(std::uint8_t{});
  }
}

/// A numeric conversion that is defined for every value: floats saturate into integers.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, To>) {
    return value;
  } else if constexpr (std::is_same_v<From, Half> || std::is_same_v<To, Half>) {
    if constexpr (std::is_same_v<To, Half>)
      return Half(static_cast<float>(value));
    else
      return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    constexpr From kLimit = 9.2e18;
    if (std::isnan(value)) return 0;
    return static_cast<To>(static_cast<std::int64_t>(std::fmin(std::fmax(value, -kLimit), kLimit)));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  }
}

class MappedFile;

/// Dense row-major data. Copies share their bytes, so write only to a tensor you just made.
class Tensor {
 public:
  Tensor() : Tensor(TensorType{}) {}
  /// Filled with zeros.
  explicit Tensor(TensorType type);
  /// Throws unless `bytes` has exactly the size of `type`.
  Tensor(TensorType type, std::string bytes);
  /// Left in the file, from an `offset` that is aligned for the type.
  Tensor(TensorType type, std::shared_ptr<const MappedFile> file, std::int64_t offset);

  template <class T>
  static Tensor from(TensorType type, const std::vector<T>& values) {
    Tensor result(std::move(type));
    const bool boolean = result.dtype() == DType::kBool;
    with_storage(result.dtype(), [&]<class Stored>(Stored) {
      const auto out = result.mutable_span<Stored>();
      for (std::size_t i = 0; i < out.size(); ++i) {
        out[i] = convert<Stored>(boolean ? static_cast<T>(values.at(i) != 0) : values.at(i));
      }
    });
    return result;
  }
  static Tensor filled(TensorType type, double value);

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  std::int64_t count() const { return std::ssize(storage_->bytes) / size_of(type_.dtype); }
  std::string_view bytes() const { return {span<char>().data(), storage_->bytes.size()}; }
  /// Whether another tensor has these bytes too.
  bool is_shared() const { return storage_.use_count() > 1; }
  /// Bytes that are left in a file go out of memory until they are next read.
  void page_out() const;

  template <class T>
  std::span<const T> span() const {
    return {reinterpret_cast<const T*>(storage_->bytes.data()), storage_->bytes.size() / sizeof(T)};
  }
  template <class T>
  std::span<T> mutable_span() {
    return {reinterpret_cast<T*>(storage_->bytes.data()), storage_->bytes.size() / sizeof(T)};
  }

  /// Every element, converted.
  template <class T>
  std::vector<T> to() const {
    std::vector<T> values(count());
    with_storage(dtype(), [&]<class Stored>(Stored) {
      const auto in = span<Stored>();
      for (std::size_t i = 0; i < in.size(); ++i) values[i] = convert<T>(in[i]);
    });
    return values;
  }

  Tensor reshaped(Shape shape) const;
  Tensor cast(DType dtype) const;

  /// The same type and the same bits.
  bool operator==(const Tensor& other) const;

 private:
  struct Storage {
    std::span<std::byte> bytes;  // In one of the following.
    std::string own;
    std::shared_ptr<const MappedFile> file;
  };

  void own(std::string bytes);

  TensorType type_;
  std::shared_ptr<Storage> storage_;
};

using NamedTensors = std::map<std::string, Tensor>;

}  // namespace tw
