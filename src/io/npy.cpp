#include "io/npy.h"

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

struct ElementCode {
  std::string_view text;
  DType dtype;

  int stored_size() const { return text[1] - '0'; }
};

constexpr std::array<ElementCode, 12> kCodes{{
    {"f4", DType::kF32},
    {"f2", DType::kF16},
    {"f8", DType::kF64},
    {"i8", DType::kI64},
    {"i4", DType::kI32},
    {"i1", DType::kI8},
    {"u1", DType::kU8},
    {"b1", DType::kBool},
    {"i2", DType::kI16},
    {"u2", DType::kU16},
    {"u4", DType::kU32},
    {"u8", DType::kU64},
}};

struct NpyHeader {
  ElementCode code;
  bool big_endian;
  bool fortran_order;
  Shape shape;
};

/// NumPy's other spellings of each code, between spaces.
constexpr std::array<std::pair<std::string_view, std::string_view>, kCodes.size()> kSpellings{{
    {"f4", " f float32 single "},
    {"f2", " e float16 half "},
    {"f8", " d float64 double float "},
    {"i8", " l q p n int64 int long longlong intp int_ "},
    {"i4", " i int32 intc "},
    {"i1", " b int8 byte "},
    {"u1", " B uint8 ubyte "},
    {"b1", " ? bool bool_ "},
    {"i2", " h int16 short "},
    {"u2", " H uint16 ushort "},
    {"u4", " I uint32 uintc "},
    {"u8", " L Q P N uint64 uint ulong ulonglong uintp "},
}};

constexpr std::string_view kBlanks = " \t\r\n";

/// The text after `'key':` in the header, which is a Python dictionary.
std::string_view field(std::string_view header, std::string_view key) {
  const std::size_t at =
      std::min(header.find(fmt::format("'{}'", key)), header.find(fmt::format("\"{}\"", key)));
  const std::size_t colon = header.find(':', at);
  const std::size_t value =
      colon == std::string_view::npos ? colon : header.find_first_not_of(kBlanks, colon + 1);
  require(value != std::string_view::npos, "the header has no '{}'", key);
  return header.substr(value);
}

Shape parse_shape(std::string_view text) {
  require(text.starts_with('(') && text.find(')') != std::string_view::npos,
          "the header's shape is not a tuple");
  Shape shape;
  for (const char* next = text.data() + 1; *next != ')';) {
    if (*next == ',' || kBlanks.find(*next) != std::string_view::npos) {
      ++next;
      continue;
    }
    const auto parsed = std::from_chars(next, text.data() + text.size(), shape.emplace_back());
    require(parsed.ec == std::errc(), "the header's shape is not a tuple of 64-bit integers");
    next = parsed.ptr + (*parsed.ptr == 'L' ? 1 : 0);  // Python 2 marked long integers so.
  }
  return shape;
}

const ElementCode& parse_code(std::string_view descr) {
  std::string_view name = descr.substr(descr.find_first_of("<>=|") == 0 ? 1 : 0);
  require(name != "O", "it holds pickled Python objects; save an array of numbers");
  for (const auto& [code, others] : kSpellings) {
    if (others.find(fmt::format(" {} ", name)) != std::string_view::npos) name = code;
  }
  const auto* code = std::ranges::find(kCodes, name, &ElementCode::text);
  require(code != kCodes.end(), "element type '{}' is not supported", descr.substr(0, 40));
  return *code;
}

NpyHeader parse_header(std::string_view text) {
  std::string_view descr = field(text, "descr");
  if (descr.starts_with('u')) descr.remove_prefix(1);  // Python 2 marked Unicode strings so.
  require(descr.starts_with('\'') || descr.starts_with('"'),
          "it is a structured array; save each field on its own");
  descr = descr.substr(1, descr.find(descr[0], 1) - 1);
  const ElementCode& code = parse_code(descr);
  const std::string_view order = field(text, "fortran_order");
  require(order.starts_with("True") || order.starts_with("False"),
          "the header's fortran_order is neither True nor False");
  return {code, descr.starts_with('>'), order.starts_with("True"),
          parse_shape(field(text, "shape"))};
}

Tensor arrange(const NpyHeader& header, std::string bytes) {
  const int size = header.code.stored_size();
  for (auto at = bytes.begin(); header.big_endian && at != bytes.end(); at += size)
    std::reverse(at, at + size);
  const TensorType type{header.code.dtype, header.shape};
  Tensor tensor(type, std::move(bytes));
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
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(type.dtype) == 1 ? '|' : '<',
                                 std::ranges::find(kCodes, type.dtype, &ElementCode::dtype)->text,
                                 fmt::join(type.shape, ", "), type.rank() == 1 ? "," : "");
  text.append(63 - (text.size() + 10) % 64, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(text.size() & 0xFF),
                                       static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_length + text;
}

}  // namespace tw
