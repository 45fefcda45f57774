#include "io/safetensors.h"

#include <cstring>
#include <set>

#include "support/error.h"
#include "support/files.h"
#include "support/json.h"

namespace tw {
namespace {

/// The format's own limit.
constexpr std::int64_t kLargestHeader = 100'000'000;
constexpr std::int64_t kLengthBytes = 8;

std::set<std::string> shards_in(const Json& index) {
  const Json& places = member(index, "weight_map");
  require(places.is_object(), "'weight_map' must be an object");
  std::set<std::string> shards;
  for (const Json& shard : places) {
    require(shard.is_string() &&
                shard.get<std::string>().find_first_of(std::string("/\0", 2)) == std::string::npos,
            "a shard is not the name of a file in the model's folder");
    shards.insert(shard.get<std::string>());
  }
  return shards;
}

}  // namespace

Safetensors::Safetensors(const std::filesystem::path& folder) {
  const std::filesystem::path single = folder / "model.safetensors";
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  std::error_code ignored;
  if (exists(single, ignored) || !exists(index, ignored)) {
    add_file(single);
    return;
  }
  for (const std::string& shard : read_json_file(index, kLargestHeader, shards_in))
    add_file(folder / shard);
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
    const Json header = parse_json(read_file(path, kLengthBytes, length));
    require(header.is_object(), "its header is not an object");
    const std::int64_t start = kLengthBytes + length;
    for (const auto& [name, given] : header.items()) {
      if (name == "__metadata__") continue;
      const Json& offsets = list_member(given, "data_offsets");
      require(offsets.size() == 2 && member(given, "dtype").is_string(),
              "the entry of '{}' is malformed", name);
      constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();
      const std::int64_t first = as_integer(offsets[0], "an offset", 0, kAny);
      const std::int64_t end = as_integer(offsets[1], "an offset", first, kAny);
      require(end <= size - start, "it is cut short within '{}'", name);
      Entry entry{file, given["dtype"], {}, start + first, end - first};
      for (const Json& extent : list_member(given, "shape"))
        entry.shape.push_back(as_integer(extent, "an extent", 0, kMaxElements));
      require(entries_.emplace(name, std::move(entry)).second, "another shard has '{}' too", name);
    }
  };
  in_context([&] { return fmt::format("'{}' is damaged", path.string()); }, add_entries);
}

Tensor Safetensors::tensor(const std::string& name) const {
  static const std::map<std::string, DType> types{
      {"F64", DType::kF64}, {"F32", DType::kF32}, {"F16", DType::kF16}, {"BF16", DType::kBF16}};
  require(contains(name), "no safetensors file has the weight '{}'", name);
  const auto& [file, dtype, shape, offset, bytes] = entries_.at(name);
  require(types.contains(dtype), "the weight '{}' is {}, which is not supported", name, dtype);
  const TensorType type{types.at(dtype), shape};
  require(type.bytes() == bytes, "'{}' is damaged: '{}' is {}, but has {} bytes",
          file->path().string(), name, to_string(type), bytes);
  return {type, std::make_shared<FileRange>(file, offset, bytes)};
}

}  // namespace tw
