#include "io/safetensors.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "support/error.h"
#include "support/files.h"

namespace tw {
namespace {

/// The format's own limit.
constexpr std::int64_t kLargestHeader = 100'000'000;
constexpr std::int64_t kLengthBytes = 8;

/// Every type of the format, including those that no model here can use.
const std::map<std::string, int> kBitsOfType{
    {"F4", 4},          {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},    {"U8", 8},
    {"I8", 8},          {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8}, {"I16", 16},    {"U16", 16},    {"F16", 16},    {"BF16", 16},
    {"I32", 32},        {"U32", 32},    {"F32", 32},    {"C64", 64},    {"F64", 64},
    {"I64", 64},        {"U64", 64}};

bool is_file_name(const std::string& name) {
  return name.find_first_of(std::string("/\0", 2)) == std::string::npos;
}

std::set<std::string> shards_in(const Json& index) {
  const Json& places = member(index, "weight_map");
  require(places.is_object(), "'weight_map' must be an object");
  std::set<std::string> shards;
  for (const Json& shard : places) {
    require(shard.is_string() && is_file_name(shard),
            "a shard is not the name of a file in the model's folder");
    shards.insert(shard.get<std::string>());
  }
  return shards;
}

/// Without its metadata.
Json parse_tensor_table(const std::string& text) {
  // The JSON library would skip a byte order mark, and stop at a zero byte.
  require(!text.starts_with('\xef') && text.find('\0') == std::string::npos,
          "its header has bytes that are not JSON");
  Json header = parse_json(text);
  require(header.is_object(), "its header is not an object");
  const Json metadata = header.value("__metadata__", Json());
  require(metadata.is_null() ||
              (metadata.is_object() && std::ranges::all_of(metadata, &Json::is_string)),
          "its '__metadata__' is not an object of texts");
  header.erase("__metadata__");
  return header;
}

std::vector<std::uint64_t> sizes_in_entry(const Json& entry, const char* key) {
  const Json& sizes = list_member(entry, key);
  require(std::ranges::all_of(sizes, &Json::is_number_unsigned),
          "'{}' must be a list of integers, none of them negative", key);
  return sizes;
}

struct TensorBytes {
  std::int64_t first;
  std::int64_t end;
  std::string name;

  auto operator<=>(const TensorBytes&) const = default;
};

/// Each byte of the data belongs to exactly one tensor.
void require_exact_cover(std::vector<TensorBytes> tensors, std::int64_t size) {
  std::ranges::sort(tensors);
  TensorBytes previous{0, 0, {}};
  for (const TensorBytes& each : tensors) {
    require(each.first >= previous.end, "'{}' overlaps '{}'", each.name, previous.name);
    require(each.first == previous.end, "the {} bytes before '{}' belong to no tensor",
            each.first - previous.end, each.name);
    require(each.end <= size, "it is cut short within '{}'", each.name);
    previous = each;
  }
  require(previous.end == size, "its last {} bytes belong to no tensor", size - previous.end);
}

}  // namespace

Safetensors::Safetensors(const std::filesystem::path& folder, std::string name) {
  require(is_file_name(name), "'{}' is not the name of a file in the model's folder", name);
  if (name.empty()) {
    name = "model.safetensors";
    std::error_code ignored;
    if (!exists(folder / name, ignored) && exists(folder / (name + ".index.json"), ignored))
      name += ".index.json";
  }
  if (!name.ends_with(".index.json")) {
    add_file(folder / name);
    return;
  }
  for (const std::string& shard : read_json_file(folder / name, kLargestHeader, shards_in))
    add_file(folder / shard);
}

Safetensors::Entry Safetensors::read_entry(const Json& given) {
  const Json& dtype = member(given, "dtype");
  require(dtype.is_string() && kBitsOfType.contains(dtype), "the dtype {:.40} is unknown",
          dtype.dump());
  const std::vector<std::uint64_t> offsets = sizes_in_entry(given, "data_offsets");
  require(
      offsets.size() == 2 && offsets[0] <= offsets[1] && std::in_range<std::int64_t>(offsets[1]),
      "'data_offsets' must be a start and an end");
  Entry entry{nullptr, dtype, sizes_in_entry(given, "shape"), static_cast<std::int64_t>(offsets[0]),
              static_cast<std::int64_t>(offsets[1] - offsets[0])};
  std::uint64_t count = 1;
  std::uint64_t bits = 0;
  bool overflows = false;
  for (const std::uint64_t extent : entry.shape)
    overflows |= __builtin_mul_overflow(count, extent, &count);
  overflows |= __builtin_mul_overflow(count, kBitsOfType.at(entry.dtype), &bits);
  require(!overflows, "its shape is too large");
  require(bits % 8 == 0 && std::cmp_equal(bits / 8, entry.bytes),
          "it is {} values of {}, but has {} bytes", count, entry.dtype, entry.bytes);
  return entry;
}

void Safetensors::add_file(const std::filesystem::path& path) {
  const std::int64_t size = size_of_file(path);
  refuse_lfs_pointer(path);
  const auto file = std::make_shared<OpenFile>(path);
  const auto add_entries = [&] {
    require(size >= kLengthBytes, "it has only {} bytes", size);
    std::int64_t length = 0;
    std::memcpy(&length, read_file(path, 0, kLengthBytes).data(), kLengthBytes);
    require(length >= 0 && length <= std::min(kLargestHeader, size - kLengthBytes),
            "its header is cut short, or is not that of a safetensors file");
    const Json header = parse_tensor_table(read_file(path, kLengthBytes, length));
    std::map<std::string, Entry> found;
    std::vector<TensorBytes> ranges;
    for (const auto& item : header.items()) {
      const Entry& entry = found[item.key()] =
          in_context([&] { return fmt::format("the entry of '{}'", item.key()); },
                     [&] { return read_entry(item.value()); });
      ranges.push_back({entry.offset, entry.offset + entry.bytes, item.key()});
    }
    const std::int64_t start = kLengthBytes + length;
    require_exact_cover(std::move(ranges), size - start);
    for (auto& [name, entry] : found) {
      entry.file = file;
      entry.offset += start;
      require(entries_.emplace(name, std::move(entry)).second, "another shard has '{}' too", name);
    }
  };
  in_context([&] { return fmt::format("'{}' is damaged", path.string()); }, add_entries);
}

Tensor Safetensors::tensor(const std::string& name, std::optional<RowRange> rows) const {
  static const std::map<std::string, DType> types{
      {"F64", DType::kF64}, {"F32", DType::kF32}, {"F16", DType::kF16}, {"BF16", DType::kBF16}};
  return read(name, types, rows);
}

Tensor Safetensors::bytes(const std::string& name) const {
  return read(name, {{"U8", DType::kU8}}, {});
}

Tensor Safetensors::read(const std::string& name, const std::map<std::string, DType>& types,
                         std::optional<RowRange> rows) const {
  require(contains(name), "no safetensors file has the weight '{}'", name);
  const auto& [file, dtype, shape, offset, bytes] = entries_.at(name);
  require(types.contains(dtype), "the weight '{}' is {}, which is not supported", name, dtype);
  require(std::ranges::all_of(shape, [](std::uint64_t extent) { return extent <= kMaxElements; }),
          "the weight '{}' is too large", name);
  TensorType type{types.at(dtype), Shape(shape.begin(), shape.end())};
  const BytesOfRows own = narrow_to(rows, name, type.shape, bytes);
  return {type, std::make_shared<FileRange>(file, offset + own.first, own.count)};
}

}  // namespace tw
