#include "io/gguf.h"

#include <fmt/format.h>

#include <bit>
#include <fstream>

#include "formats/coded.h"
#include "formats/table.h"
#include "support/arithmetic.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kGgufMagic = "GGUF";
constexpr std::int64_t kLargestGgufHeader = 256 << 20;
constexpr std::int64_t kMostNames = 1 << 16;  // Of keys, and of tensors.
constexpr std::int64_t kMostValues = 1 << 22;
constexpr int kDeepestArray = 4;
constexpr int kMostAxes = 4;
constexpr std::int64_t kMostShards = 999;

/// ggml's types that the table of formats lacks, so that a refusal can name them.
const std::map<std::uint32_t, std::string_view> kOtherTypes{
    {9, "Q8_1"},      {15, "Q8_K"},     {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"},
    {19, "IQ1_S"},    {21, "IQ3_S"},    {22, "IQ2_S"},   {24, "I8"},     {25, "I16"},
    {26, "I32"},      {27, "I64"},      {28, "F64"},     {29, "IQ1_M"},  {31, "Q4_0_4_4"},
    {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"}, {34, "TQ1_0"},   {35, "TQ2_0"},  {40, "NVFP4"},
    {41, "Q1_0"},     {42, "Q2_0"},     {43, "F8_E4M3"}};

[[noreturn]] void refuse_type(const std::string& tensor, std::uint32_t type) {
  std::vector<std::string_view> known;
  for (const formats::WeightFormat& format : formats::kFormats) {
    if (format.gguf_type) known.push_back(format.name);
  }
  fail(
      "the tensor '{}' has the type {}, which is not one of {}\n  help: the Q4_K_M or Q8_0 file of "
      "the same model has only those",
      tensor, kOtherTypes.contains(type) ? std::string(kOtherTypes.at(type)) : std::to_string(type),
      fmt::join(known, ", "));
}

/// Reads what comes before the tensors' data, and allocates only for bytes that are there.
class HeaderReader {
 public:
  explicit HeaderReader(const fs::path& path)
      : size_(size_of_file(path)), stream_(path, std::ios::binary) {}

  std::int64_t position() const { return position_; }
  std::int64_t file_size() const { return size_; }

  template <class T>
  T number() {
    T value{};
    read(reinterpret_cast<char*>(&value), claim(sizeof value));
    return value;
  }

  std::string text() { return text(number<std::uint64_t>()); }
  std::string text(std::uint64_t length) {
    std::string found(claim(length), '\0');
    read(found.data(), std::ssize(found));
    return found;
  }

  std::int64_t count(std::string_view what, std::int64_t most) {
    const auto found = number<std::uint64_t>();
    require(found <= static_cast<std::uint64_t>(most), "it has {} {}, past the limit of {}", found,
            what, most);
    return static_cast<std::int64_t>(found);
  }

  Json value(std::uint32_t type, int depth = 0) {
    switch (type) {
      case 0: return number<std::uint8_t>();
      case 1: return number<std::int8_t>();
      case 2: return number<std::uint16_t>();
      case 3: return number<std::int16_t>();
      case 4: return number<std::uint32_t>();
      case 5: return number<std::int32_t>();
      case 6: return number<float>();
      case 7: return number<std::uint8_t>() != 0;
      case 8: return text();
      case 9: return array(depth + 1);
      case 10: return number<std::uint64_t>();
      case 11: return number<std::int64_t>();
      case 12: return number<double>();
      default: fail("its type, {}, is not one of GGUF's", type);
    }
  }

 private:
  Json array(int depth) {
    require(depth <= kDeepestArray, "it nests arrays past the limit of {}", kDeepestArray);
    const auto type = number<std::uint32_t>();
    const std::int64_t length = count("values", kMostValues);
    values_ += length;
    require(values_ <= kMostValues, "the arrays have more than {} values in all", kMostValues);
    Json all = Json::array();
    for (std::int64_t i = 0; i < length; ++i) all.push_back(value(type, depth));
    return all;
  }

  std::int64_t claim(std::uint64_t bytes) {
    require(bytes <= static_cast<std::uint64_t>(size_ - position_),
            "the file ends within its header, after {} bytes", size_);
    position_ += static_cast<std::int64_t>(bytes);
    require(position_ <= kLargestGgufHeader, "its header is past the limit of {} MiB",
            kLargestGgufHeader >> 20);
    return static_cast<std::int64_t>(bytes);
  }
  void read(char* to, std::int64_t bytes) {
    require(stream_.rdbuf()->sgetn(to, bytes) == bytes, "it cannot be read");
  }

  std::int64_t size_;
  std::ifstream stream_;
  std::int64_t position_ = 0;
  std::int64_t values_ = 0;
};

void read_version(HeaderReader& header) {
  require(header.file_size() >= 4 && header.text(kGgufMagic.size()) == kGgufMagic,
          "it does not begin with 'GGUF', so it is no GGUF file");
  const auto version = header.number<std::uint32_t>();
  require(version == 0 || version % (1 << 24) != 0, "it is big-endian, which is not supported");
  require(version == 2 || version == 3, "it is of GGUF version {}, and not of 2 or 3", version);
}

Json read_metadata(HeaderReader& header, std::int64_t keys) {
  Json metadata = Json::object();
  for (std::int64_t i = 0; i < keys; ++i) {
    const std::string key = header.text();
    in_context([&] { return fmt::format("the key '{:.200}'", key); },
               [&] {
                 require(!metadata.contains(key), "it is there twice");
                 metadata[key] = header.value(header.number<std::uint32_t>());
               });
  }
  return metadata;
}

/// The file has the fastest axis first.
Shape read_shape(HeaderReader& header) {
  const auto rank = header.number<std::uint32_t>();
  require(rank <= kMostAxes, "it has {} axes, past the limit of {}", rank, kMostAxes);
  Shape shape(rank);
  for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent)
    *extent = header.count("values along an axis", kMaxElements);
  return shape;
}

std::int64_t bytes_of(const Shape& shape, std::uint32_t type) {
  const formats::WeightFormat* format = formats::format_of_gguf_type(type);
  if (format == nullptr) return 0;
  const std::int64_t row = shape.empty() ? 1 : shape.back();
  require(row % format->block_weights == 0, "its rows of {} are not whole {} blocks of {}", row,
          format->name, format->block_weights);
  // A matrix may have more values than a tensor can, if it is read in parts.
  constexpr std::int64_t kMostInMatrix = std::int64_t{1} << 40;
  const std::int64_t count =
      shape.size() == 2 && shape[0] * row <= kMostInMatrix ? shape[0] * row : element_count(shape);
  return count / format->block_weights * format->block_bytes;
}

std::int64_t optional_count(const Json& metadata, const char* key, std::int64_t otherwise,
                            std::int64_t most) {
  return metadata.contains(key) ? integer_member(metadata, key, 0, most) : otherwise;
}

}  // namespace

bool is_gguf(const fs::path& path) {
  std::error_code ignored;
  if (path.extension() == ".gguf") return !fs::is_directory(path, ignored);
  std::string start(kGgufMagic.size(), '\0');
  return fs::is_regular_file(path, ignored) &&
         std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)) &&
         start == kGgufMagic;
}

Gguf::Gguf(const fs::path& path) : metadata_(add_file(path)) {
  in_context([&] { return fmt::format("'{}'", path.string()); }, [&] { add_shards(path); });
}

void Gguf::add_shards(const fs::path& given) {
  const std::int64_t count = optional_count(metadata_, "split.count", 1, kMostShards);
  if (count <= 1) return;
  const std::int64_t own = optional_count(metadata_, "split.no", 0, count - 1);
  const auto ending = [&](std::int64_t shard) {
    return fmt::format("-{:05}-of-{:05}.gguf", shard + 1, count);
  };
  std::string stem = given.string();
  require(stem.ends_with(ending(own)),
          "it is one of {} shards, so its name must end in '{}' for the others to be found", count,
          ending(own));
  stem.resize(stem.size() - ending(own).size());
  for (std::int64_t shard = 0; shard < count; ++shard) {
    if (shard == own) continue;
    Json found = add_file(stem + ending(shard));
    require(optional_count(found, "split.no", -1, kMostShards) == shard &&
                optional_count(found, "split.count", 1, kMostShards) == count,
            "'{}' is not its shard {} of {}", stem + ending(shard), shard + 1, count);
    if (shard == 0) metadata_ = std::move(found);
  }
}

Json Gguf::add_file(const fs::path& path) {
  const auto file = std::make_shared<OpenFile>(path);
  refuse_lfs_pointer(path);
  HeaderReader header(path);
  const auto read = [&] {
    read_version(header);
    const std::int64_t tensors = header.count("tensors", kMostNames);
    Json metadata = read_metadata(header, header.count("keys", kMostNames));
    const std::int64_t alignment = optional_count(metadata, "general.alignment", 32, 1 << 30);
    require(std::has_single_bit(static_cast<std::uint64_t>(alignment)),
            "'general.alignment' is {}, which is no power of two", alignment);
    std::vector<std::pair<std::string, Entry>> listed;
    for (std::int64_t i = 0; i < tensors; ++i) {
      auto& [name, own] = listed.emplace_back(header.text(), Entry{file, 0, {}, 0, 0});
      in_context([&name = name] { return fmt::format("the tensor '{:.200}'", name); },
                 [&, &own = own] {
                   own.shape = read_shape(header);
                   own.type = header.number<std::uint32_t>();
                   own.offset = header.count("bytes before it", std::int64_t{1} << 50);
                   own.bytes = bytes_of(own.shape, own.type);
                   require(own.offset % alignment == 0, "its offset, {}, is no multiple of {}",
                           own.offset, alignment);
                 });
    }
    // Tensors that shared their bytes would let a small file ask for any amount of memory.
    std::ranges::stable_sort(listed, {}, [](const auto& each) { return each.second.offset; });
    const std::int64_t start = round_up(header.position(), alignment);
    std::int64_t end = start;
    for (auto& [name, own] : listed) {
      own.offset += start;
      require(own.offset >= end || own.bytes == 0, "the tensor '{:.200}' overlaps another", name);
      end = std::max(end, own.offset + own.bytes);
      require(end <= header.file_size(),
              "it has {} bytes, but the tensor '{:.200}' ends at byte {}\n  help: the download may "
              "have been cut short",
              header.file_size(), name, end);
      require(entries_.emplace(name, own).second, "the tensor '{:.200}' is there twice", name);
    }
    require(std::ssize(entries_) <= kMostNames, "the shards have more than {} tensors", kMostNames);
    return metadata;
  };
  return in_context([&] { return fmt::format("'{}'", path.string()); }, read);
}

std::vector<std::string> Gguf::tensor_names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& each : entries_) names.push_back(each.first);
  return names;
}

const Gguf::Entry& Gguf::entry(const std::string& name) const {
  require(contains(name), "it has no tensor '{}'", name);
  return entries_.at(name);
}

const Shape& Gguf::shape_of(const std::string& name) const { return entry(name).shape; }

Tensor Gguf::tensor(const std::string& name, std::optional<RowRange> part) const {
  auto [file, type, shape, offset, all] = entry(name);
  const auto [first_byte, size] = narrow_to(part, name, shape, all);
  const formats::WeightFormat* format = formats::format_of_gguf_type(type);
  if (format == nullptr) refuse_type(name, type);
  const auto bytes = std::make_shared<FileRange>(file, offset + first_byte, size);
  if (format->is_float() || size == 0) return {{format->coding.scale_type, shape}, bytes};
  const std::int64_t rows = element_count(shape) / shape.back();
  const auto read = [bytes, each = size / rows](std::int64_t first, std::int64_t count,
                                                std::uint8_t* to) {
    bytes->read(first * each, std::as_writable_bytes(std::span(to, count * each)));
  };
  return formats::as_tensor({*format, rows, shape.back(), read}).reshaped(shape);
}

}  // namespace tw
