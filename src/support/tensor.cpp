#include "support/tensor.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <array>

#include "support/byte_source.h"
#include "support/error.h"
#include "support/ids.h"
#include "support/memory.h"
#include "support/pages.h"
#include "support/shown.h"

namespace tw {
namespace {

std::string zeros(std::int64_t bytes) {
  require_memory(bytes, "a tensor");
  std::string result;
  reserve_pages(result, bytes);
  in_stretches(bytes, [&](std::size_t /*first*/, std::size_t end) { result.resize(end); });
  return result;
}

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, index_of(DType::kI4) + 1> kNames{
      "float32", "float16",  "float64", "int64",  "int32",  "int8",   "uint8", "bool",
      "fp8",     "bfloat16", "int16",   "uint16", "uint32", "uint64", "int4"};
  return kNames.at(index_of(dtype));
}

int size_of(DType dtype) {
  return with_storage(dtype, [](auto stored) { return static_cast<int>(sizeof stored); });
}

bool is_float(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF64 || is_half(dtype);
}

std::int64_t element_count(std::span<const std::int64_t> shape) {
  require(shape.size() <= kMaxRank, "a tensor has {} axes; the limit is {}", shape.size(),
          kMaxRank);
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("shape [{}] has a negative extent", fmt::join(shape, ","));
    if (extent > kMaxElements / count) {
      fail("shape [{}] is past the limit of {} elements", fmt::join(shape, ","), kMaxElements);
    }
    empty |= extent == 0;
    count *= std::max<std::int64_t>(extent, 1);
  }
  return empty ? 0 : count;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    strides[axis] = strides[axis + 1] * shape[axis + 1];
  }
  return strides;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    std::int64_t& extent = result[result.size() - shorter.size() + i];
    if (extent != shorter[i] && extent != 1 && shorter[i] != 1) {
      fail("shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    if (extent == 1) extent = shorter[i];
  }
  return result;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  if (broadcast(from, to) != to)
    fail("{} does not broadcast to {}", to_string(from), to_string(to));
  const Shape dense = dense_strides(from);
  Shape strides(to.size(), 0);
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (from[i] != 1) strides[to.size() - from.size() + i] = dense[i];
  }
  return strides;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", name_of(type.dtype), to_string(type.shape));
}

Tensor::Tensor(TensorType type) : type_(std::move(type)) { own(zeros(type_.bytes())); }

Tensor::Tensor(TensorType type, std::string bytes) : type_(std::move(type)) {
  require(std::ssize(bytes) == type_.bytes(), "{} needs {} bytes of data, but has {}", shown(type_),
          type_.bytes(), bytes.size());
  // Files and callers may hold any byte for true, but operators compare and count them.
  if (type_.dtype == DType::kBool) {
    for (char& byte : bytes) byte = static_cast<char>(byte != 0);
  }
  own(std::move(bytes));
}

Tensor::Tensor(TensorType type, std::shared_ptr<const ByteSource> file)
    : type_(std::move(type)), storage_(std::make_shared<Storage>()) {
  storage_->size = type_.bytes();
  storage_->file = std::move(file);
}

void Tensor::remember_file(std::shared_ptr<const ByteSource> file) {
  storage_->file = std::move(file);
  storage_->loaded = true;
}

std::optional<Tensor> Tensor::unloaded() const {
  return storage_->file ? std::optional(Tensor(type_, storage_->file)) : std::nullopt;
}

std::uint64_t Tensor::fingerprint() const {
  if (const auto known = storage_->file ? storage_->file->fingerprint() : std::nullopt)
    return *known;
  constexpr std::int64_t kAtOnce = 1 << 18;
  std::uint64_t hash = 0;
  for (std::int64_t first = 0; first < count(); first += kAtOnce) {
    const Tensor some = part(first, std::min(kAtOnce, count() - first));
    hash = XXH3_64bits_withSeed(some.bytes().data(), some.bytes().size(), hash);
  }
  return hash;
}

void Tensor::own(std::string bytes) {
  storage_ = std::make_shared<Storage>();
  storage_->size = std::ssize(bytes);
  storage_->bytes = std::move(bytes);
}

void Tensor::Storage::load() {
  const std::lock_guard lock(loading);
  if (loaded) return;
  bytes = zeros(size);
  file->read(0, std::as_writable_bytes(std::span(bytes)));
  loaded = true;
}

Tensor Tensor::part(std::int64_t first, std::int64_t count) const {
  const TensorType type{dtype(), {count}};
  const std::int64_t start = first * size_of(dtype());
  if (!is_in_file()) return {type, std::string(bytes().substr(start, type.bytes()))};
  Tensor result(type);
  storage_->file->read(start, result.mutable_span<std::byte>());
  return result;
}

Tensor Tensor::filled(TensorType type, double value) {
  Tensor result(std::move(type));
  with_storage(result.dtype(), [&]<class Stored>(Stored) {
    std::ranges::fill(result.mutable_span<Stored>(), convert<Stored>(value));
  });
  return result;
}

Tensor Tensor::reshaped(Shape shape) const {
  invariant(element_count(shape) == count(), "a reshape changes the element count");
  Tensor result = *this;
  result.type_.shape = std::move(shape);
  return result;
}

namespace {

/// Whole models' weights come this way, so it makes no copy in doubles.
Tensor widened(const Tensor& halves) {
  Tensor result({DType::kF32, halves.shape()});
  const std::span<float> out = result.mutable_span<float>();
  const auto fill = [out]<class T>(std::span<const T> in) {
    in_stretches(in.size(), [in, out](std::size_t first, std::size_t end) {
      for (std::size_t i = first; i < end; ++i) out[i] = static_cast<float>(in[i]);
    });
  };
  halves.dtype() == DType::kF16 ? fill(halves.span<Half>()) : fill(halves.span<BFloat16>());
  return result;
}

}  // namespace

Tensor Tensor::cast(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  const TensorType type{dtype, shape()};
  if (dtype == DType::kF32 && is_half(this->dtype())) return widened(*this);
  require_memory(count() * std::int64_t{sizeof(double)} + type.bytes(), "a conversion");
  return with_widest(this->dtype(), [&]<class T>(T) { return from(type, to<T>()); });
}

bool Tensor::operator==(const Tensor& other) const {
  return type_ == other.type_ && (storage_ == other.storage_ || bytes() == other.bytes());
}

}  // namespace tw
