#include "import/onnx/model_file.h"

#include <fcntl.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <algorithm>
#include <limits>

#include "import/onnx/limits.h"
#include "import/onnx/newer_fields.h"
#include "support/error.h"
#include "support/files.h"
#include "support/memory.h"

namespace tw::onnx {
namespace {

namespace protobuf = google::protobuf;

/// Counts what parsing would allocate. It seeks past the weights, so it takes next to no time.
class Census {
 public:
  explicit Census(protobuf::io::ZeroCopyInputStream& stream) : in_(&stream) {}

  /// False if the bytes are not a message.
  bool walk(const protobuf::Descriptor& type, int depth) {
    require(depth <= kDeepestMessage, "it is nested past the limit of {} levels", kDeepestMessage);
    nodes_ += &type == proto::NodeProto::descriptor() ? 1 : 0;
    require(nodes_ <= kMostNodes, "it is past the limit of {} nodes", kMostNodes);
    const bool is_weight = &type == proto::TensorProto::descriptor() && depth == kWeightDepth;
    if (is_weight) offsets_.emplace_back();
    while (const std::uint32_t tag = in_.ReadTag()) {
      const auto* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
      if (&type == proto::FunctionProto::descriptor() && tag >> 3 == newer::kFunctionDefaults)
        field = proto::NodeProto::descriptor()->FindFieldByName("attribute");  // Of the same type.
      if (!skip(static_cast<WireType>(tag & 7), field, depth)) return false;
      if (is_weight && tag >> 3 == proto::TensorProto::kRawDataFieldNumber)
        offsets_.back() = last_skipped_;
    }
    return in_.ConsumedEntireMessage();
  }

  /// For each of the graph's weights, where its raw data starts, if it has any.
  std::vector<std::int64_t> take_offsets() { return std::move(offsets_); }

 private:
  static constexpr int kWeightDepth = 2;  // In the graph, in the model.
  enum class WireType : std::uint8_t { kVarint = 0, kEightBytes = 1, kSized = 2, kFourBytes = 5 };

  bool skip(WireType wire_type, const protobuf::FieldDescriptor* field, int depth) {
    if (field == nullptr || !field->is_packable()) ++entries_;
    require(entries_ <= kMostEntries, "it is past the limit of {} fields", kMostEntries);
    std::uint64_t number = 0;
    int size = 0;
    switch (wire_type) {
      case WireType::kVarint: return in_.ReadVarint64(&number);
      case WireType::kEightBytes: return in_.Skip(8);
      case WireType::kFourBytes: return in_.Skip(4);
      case WireType::kSized: break;
      default: return false;
    }
    if (!in_.ReadVarintSizeAsInt(&size)) return false;
    last_skipped_ = in_.CurrentPosition();
    if (field == nullptr || field->message_type() == nullptr) return in_.Skip(size);
    const auto outer = in_.PushLimit(size);
    const bool whole = walk(*field->message_type(), depth + 1);
    in_.PopLimit(outer);
    return whole;
  }

  protobuf::io::CodedInputStream in_;
  std::int64_t nodes_ = 0;
  std::int64_t entries_ = 0;
  std::int64_t last_skipped_ = 0;  // Where the contents of the last sized field start.
  std::vector<std::int64_t> offsets_;
};

template <class Read>
bool with_stream(const std::filesystem::path& path, int buffer_bytes, Read read) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  protobuf::io::FileInputStream stream(descriptor, buffer_bytes);
  stream.SetCloseOnDelete(true);
  return read(stream);
}

std::string_view what_else_it_is(std::string_view start) {
  if (start.find("<!DOCTYPE") != std::string_view::npos || start.starts_with("<!doctype") ||
      start.starts_with("<html"))
    return "a web page, not an ONNX model; download the raw file";
  if (start.starts_with("PK"))
    return "a zip archive, such as a PyTorch checkpoint, not an ONNX model";
  if (start.size() > 10 && start.substr(4, 6) == std::string_view("\0\0\0\0{\"", 6)) {
    return "a safetensors file, which has weights but no graph\n  help: give its folder to "
           "`tilewright generate` or tilewright-serve, or export the model to ONNX";
  }
  return "cut short, damaged or not an ONNX model";
}

/// `open(buffer_bytes, read)` calls `read` on a new stream of the model, whose first bytes are
/// `start`.
template <class Open>
ParsedModel parse_model(const std::string& name, std::int64_t size, std::string_view start,
                        Open open) {
  require(size <= std::numeric_limits<int>::max(),
          "{} is past protobuf's limit of 2 GiB; save the model with external data", name);
  require(!start.empty(), "{} is empty", name);
  require_memory(size, name);

  ParsedModel parsed;
  proto::ModelProto& model = parsed.model;
  std::vector<std::int64_t> offsets;
  const auto count = [&](auto& stream) {
    Census census(stream);
    const bool is_whole =
        in_context([&]() -> const std::string& { return name; },
                   [&] { return census.walk(*proto::ModelProto::descriptor(), 0); });
    offsets = census.take_offsets();
    return is_whole;
  };
  // Streamed, so that the weights are in memory only once.
  const auto parse = [&](auto& stream) { return model.ParseFromZeroCopyStream(&stream); };
  require(open(1 << 13, count) && open(1 << 18, parse) && model.has_graph() &&
              model.opset_import_size() > 0,
          "{} is {}", name, what_else_it_is(start));
  require(model.graph().output_size() > 0, "{} has no outputs", name);
  const auto& weights = model.graph().initializer();
  for (int i = 0; i < weights.size() && i < std::ssize(offsets); ++i) {
    if (weights[i].has_raw_data() && weights[i].data_location() != proto::TensorProto::EXTERNAL)
      parsed.offsets[weights[i].name()] = offsets[i];
  }
  return parsed;
}

constexpr std::int64_t kTellingBytes = 64;

}  // namespace

ParsedModel read_model_file(const std::filesystem::path& path) {
  std::error_code ignored;
  require(
      !exists(path / "config.json", ignored),
      "'{}' is a Hugging Face folder, not an ONNX model\n  help: give it to `tilewright generate` "
      "or tilewright-serve, or name an ONNX file",
      path.string());
  const std::int64_t size = size_of_file(path);
  return parse_model(
      fmt::format("'{}'", path.string()), size, read_file(path, 0, std::min(size, kTellingBytes)),
      [&](int buffer_bytes, auto read) { return with_stream(path, buffer_bytes, read); });
}

ParsedModel read_model_bytes(std::string_view bytes) {
  return parse_model("the model in memory", std::ssize(bytes), bytes.substr(0, kTellingBytes),
                     [&](int, auto read) {
                       protobuf::io::ArrayInputStream stream(bytes.data(),
                                                             static_cast<int>(bytes.size()));
                       return read(stream);
                     });
}

}  // namespace tw::onnx
