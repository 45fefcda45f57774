#include "support/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <utility>

#include "support/error.h"
#include "support/files.h"
#include "support/ids.h"
#include "support/strided.h"

namespace tw {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::int64_t kLongestHeader = 1 << 20;

template <class Stored, class Wide>
Tensor widened(const TensorType& type, const std::string& bytes) {
  Tensor result(type);
  const auto values = result.mutable_span<Wide>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    Stored value = 0;
    std::memcpy(&value, &bytes[i * sizeof value], sizeof value);
    require(std::in_range<Wide>(value), "the value {} is too large for {}", value,
            name_of(type.dtype));
    values[i] = static_cast<Wide>(value);
  }
  return result;
}

struct ElementCode {
  std::string_view text;
  DType dtype;
  Tensor (*widen)(const TensorType&, const std::string&) = nullptr;

  int stored_size() const { return text[1] - '0'; }
};

/// The first follow the order of DType.
constexpr std::array<ElementCode, kDTypeCount + 4> kCodes{{
    {"f4", DType::kF32},
    {"f2", DType::kF16},
    {"f8", DType::kF64},
    {"i8", DType::kI64},
    {"i4", DType::kI32},
    {"i1", DType::kI8},
    {"u1", DType::kU8},
    {"b1", DType::kBool},
    {"i2", DType::kI32, widened<std::int16_t, std::int32_t>},
    {"u2", DType::kI32, widened<std::uint16_t, std::int32_t>},
    {"u4", DType::kI64, widened<std::uint32_t, std::int64_t>},
    {"u8", DType::kI64, widened<std::uint64_t, std::int64_t>},
}};

struct NpyHeader {
  ElementCode code;
  bool big_endian;
  bool fortran_order;
  Shape shape;
};

/// The text after `'key':` in the header, which is a Python dictionary.
std::string_view field(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(fmt::format("'{}'", key));
  const std::size_t value =
      at == std::string_view::npos ? at : header.find_first_not_of(": ", at + key.size() + 2);
  require(value != std::string_view::npos, "the header has no '{}'", key);
  return header.substr(value);
}

Shape parse_shape(std::string_view text) {
  require(text.starts_with('(') && text.find(')') != std::string_view::npos,
          "the header's shape is not a tuple");
  Shape shape;
  for (const char* next = text.data() + 1; *next != ')';) {
    if (*next == ',' || *next == ' ') {
      ++next;
      continue;
    }
    const auto parsed = std::from_chars(next, text.data() + text.size(), shape.emplace_back());
    require(parsed.ec == std::errc(), "the header's shape is not a tuple of 64-bit integers");
    next = parsed.ptr;
  }
  return shape;
}

NpyHeader parse_header(std::string_view text) {
  std::string_view descr = field(text, "descr");
  require(descr.starts_with('\''), "it is a structured array; save each field on its own");
  descr = descr.substr(1, descr.find('\'', 1) - 1);
  require(descr != "|O", "it holds pickled Python objects; save an array of numbers");
  const auto* code =
      std::ranges::find(kCodes, descr.substr(descr.empty() ? 0 : 1), &ElementCode::text);
  require(code != kCodes.end(), "element type '{}' is not supported", descr.substr(0, 40));
  const std::string_view order = field(text, "fortran_order");
  require(order.starts_with("True") || order.starts_with("False"),
          "the header's fortran_order is neither True nor False");
  return {*code, descr.starts_with('>'), order.starts_with("True"),
          parse_shape(field(text, "shape"))};
}

Tensor arrange(const NpyHeader& header, std::string bytes) {
  const int size = header.code.stored_size();
  for (auto at = bytes.begin(); header.big_endian && at != bytes.end(); at += size)
    std::reverse(at, at + size);
  const TensorType type{header.code.dtype, header.shape};
  Tensor tensor =
      header.code.widen ? header.code.widen(type, bytes) : Tensor(type, std::move(bytes));
  if (!header.fortran_order) return tensor;
  Shape strides = dense_strides(Shape(type.shape.rbegin(), type.shape.rend()));
  std::ranges::reverse(strides);
  return read_strided(tensor, {type.shape, strides});
}

}  // namespace

Tensor read_npy(std::int64_t size, const std::function<std::string(std::int64_t)>& next) {
  require(size > 0, "the file is empty");
  const auto take = [&](std::int64_t bytes) {
    require(bytes <= size, "the file is cut short in its header");
    size -= bytes;
    return next(bytes);
  };
  require(take(std::min(size, std::ssize(kMagic))) == kMagic, "this is not a .npy file");
  const int version = static_cast<std::uint8_t>(take(2)[0]);
  require(version >= 1 && version <= 3, "it has .npy version {}; 1 to 3 are supported", version);
  const std::string length_bytes = take(version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  require(length <= kLongestHeader, "its header is past the limit of {} bytes", kLongestHeader);

  const NpyHeader header = parse_header(take(length));
  const std::int64_t needed = element_count(header.shape) * header.code.stored_size();
  require(needed <= size, "the file is cut short: shape {} needs {} bytes, found {}",
          to_string(header.shape), needed, size);
  return arrange(header, next(needed));
}

Tensor read_npy(const std::filesystem::path& path) {
  const std::int64_t size = size_of_file(path);
  refuse_lfs_pointer(path);
  std::int64_t offset = 0;
  const auto next = [&](std::int64_t bytes) {
    return read_file(path, std::exchange(offset, offset + bytes), bytes);
  };
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return read_npy(size, next); });
}

std::string npy_header(const TensorType& type) {
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(type.dtype) == 1 ? '|' : '<', kCodes.at(index_of(type.dtype)).text,
                  fmt::join(type.shape, ", "), type.rank() == 1 ? "," : "");
  text.append(63 - (text.size() + 10) % 64, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(text.size() & 0xFF),
                                       static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_length + text;
}

}  // namespace tw
