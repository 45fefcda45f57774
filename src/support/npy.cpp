#include "support/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "support/error.h"
#include "support/files.h"
#include "support/ids.h"
#include "support/strided.h"

namespace tw {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::array<std::string_view, kDTypeCount> kCodes{"f4", "f2", "f8", "i8",
                                                           "i4", "i1", "u1", "b1"};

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
    require(parsed.ec == std::errc(), "the header's shape is not a tuple of integers");
    next = parsed.ptr;
  }
  return shape;
}

Tensor parse(std::string bytes) {
  require(!bytes.empty(), "the file is empty");
  require(bytes.starts_with(kMagic), "this is not a .npy file");
  require(bytes.size() >= 12, "the file is cut short in its header");
  const std::size_t start = bytes[6] == 1 ? 10 : 12;
  std::uint32_t length = 0;
  std::memcpy(&length, &bytes[8], start - 8);
  require(length <= bytes.size() - start, "the file is cut short in its header");
  const std::string header = bytes.substr(start, length);
  bytes.erase(0, start + length);

  std::string_view descr = field(header, "descr").substr(1);
  descr = descr.substr(0, descr.find('\''));
  const auto* code = std::ranges::find(kCodes, descr.substr(descr.empty() ? 0 : 1));
  require(code != kCodes.end(), "element type '{}' is not supported", descr);
  const TensorType type{static_cast<DType>(code - kCodes.begin()),
                        parse_shape(field(header, "shape"))};
  require(std::ssize(bytes) >= type.bytes(), "the file is cut short: {} needs {} bytes, found {}",
          to_string(type), type.bytes(), bytes.size());
  bytes.resize(type.bytes());
  if (descr.starts_with('>')) {
    const int size = size_of(type.dtype);
    for (auto at = bytes.begin(); at != bytes.end(); at += size) std::reverse(at, at + size);
  }
  Tensor tensor(type, std::move(bytes));
  if (!field(header, "fortran_order").starts_with("True")) return tensor;
  Shape strides = dense_strides(Shape(type.shape.rbegin(), type.shape.rend()));
  std::ranges::reverse(strides);
  return read_strided(tensor, {type.shape, strides});
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  std::string bytes = read_file(path);
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return parse(std::move(bytes)); });
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  std::string header =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  size_of(tensor.dtype()) == 1 ? '|' : '<', kCodes.at(index_of(tensor.dtype())),
                  fmt::join(tensor.shape(), ", "), tensor.shape().size() == 1 ? "," : "");
  header.append(63 - (header.size() + 10) % 64, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(header.size() & 0xFF),
                                       static_cast<char>(header.size() >> 8)};
  write_file(path, {kMagic, version_and_length, header, tensor.bytes()});
}

}  // namespace tw
