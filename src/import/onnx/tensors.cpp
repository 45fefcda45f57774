#include "import/onnx/tensors.h"

#include <charconv>

#include "support/error.h"
#include "support/files.h"

namespace tw::onnx {
namespace {

using Message = proto::TensorProto;

std::int64_t parse_number(const proto::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  std::int64_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  require(parsed.ec == std::errc() && parsed.ptr == text.data() + text.size(),
          "its external {} '{}' is not a number", entry.key(), text);
  return number;
}

Tensor read_or_leave(const TensorType& type, const std::filesystem::path& path, std::int64_t offset,
                     OpenFiles* open) {
  // Smaller ones are copied, so that biases and the like do not tie a model to its file.
  constexpr std::int64_t kLeastLeft = 2 << 20;
  if (open != nullptr && type.bytes() >= kLeastLeft &&
      (is_float(type.dtype) || type.dtype == DType::kU8)) {
    refuse_lfs_pointer(path);
    require_range(path, size_of_file(path), offset, type.bytes());
    if (auto file = open->open(path))
      return {type, std::make_shared<FileRange>(std::move(file), offset, type.bytes())};
  }
  Tensor tensor(type, read_file(path, offset, type.bytes()));
  if (open != nullptr) open->remember(tensor, path, offset);
  return tensor;
}

Tensor read_external(const Message& message, const DataFolder& folder, OpenFiles* open) {
  const TensorType type = type_of(message);
  const std::int64_t size = type.bytes();
  std::string location;
  std::int64_t offset = 0;
  for (const auto& entry : message.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_number(entry);
    if (entry.key() == "length") {
      require(parse_number(entry) == size, "its external length is {}, but it needs {} bytes",
              entry.value(), size);
    }
  }
  return in_context([&] { return fmt::format("external data '{}'", location); },
                    [&] { return read_or_leave(type, folder.resolve(location), offset, open); });
}

template <class Field>
Tensor from_field(const TensorType& type, const Field& field) {
  require(field.size() == type.count(), "{} needs {} values, but has {}", to_string(type),
          type.count(), field.size());
  return Tensor::from(type, std::vector(field.begin(), field.end()));
}

}  // namespace

std::shared_ptr<const OpenFile> OpenFiles::open(const std::filesystem::path& path) {
  // Some exporters write a file for each weight, and a process may open only so many.
  constexpr std::size_t kMostOpenFiles = 32;
  if (files_.size() >= kMostOpenFiles && !files_.contains(path)) return nullptr;
  std::shared_ptr<const OpenFile> file = files_[path].lock();
  if (!file) files_[path] = file = std::make_shared<OpenFile>(path);
  return file;
}

void OpenFiles::remember(Tensor& tensor, const std::filesystem::path& path, std::int64_t offset) {
  if (!remembers_ || !is_float(tensor.dtype()) || tensor.type().rank() < 2) return;
  if (auto file = open(path))
    tensor.remember_file(std::make_shared<FileRange>(std::move(file), offset, tensor.bytes()));
}

DType dtype_of(std::int64_t code) {
  switch (code) {
    case Message::FLOAT: return DType::kF32;
    case Message::FLOAT16: return DType::kF16;
    case Message::BFLOAT16: return DType::kBF16;
    case Message::DOUBLE: return DType::kF64;
    case Message::INT64: return DType::kI64;
    case Message::INT32: return DType::kI32;
    case Message::INT8: return DType::kI8;
    case Message::UINT8: return DType::kU8;
    case Message::INT16: return DType::kI16;
    case Message::UINT16: return DType::kU16;
    case Message::UINT32: return DType::kU32;
    case Message::UINT64: return DType::kU64;
    case Message::BOOL: return DType::kBool;
    default:
      fail("element type {} {} is not supported", code,
           Message::DataType_Name(static_cast<int>(code)));
  }
}

TensorType type_of(const Message& message) {
  return {dtype_of(message.data_type()), {message.dims().begin(), message.dims().end()}};
}

Tensor read_tensor(Message message, const DataFolder& folder, OpenFiles* open) {
  if (message.data_location() == Message::EXTERNAL) return read_external(message, folder, open);
  return read_tensor(std::move(message));
}

Tensor read_tensor(Message message) {
  const TensorType type = type_of(message);
  if (message.has_raw_data()) return {type, std::move(*message.mutable_raw_data())};
  switch (type.dtype) {
    case DType::kF32: return from_field(type, message.float_data());
    case DType::kF64: return from_field(type, message.double_data());
    case DType::kI64: return from_field(type, message.int64_data());
    case DType::kU32:
    case DType::kU64: return from_field(type, message.uint64_data());
    case DType::kF16:
    case DType::kBF16: {  // Each int32 holds the bits of one value.
      const std::vector<std::uint16_t> bits(message.int32_data().begin(),
                                            message.int32_data().end());
      return {type, std::string(reinterpret_cast<const char*>(bits.data()), 2 * bits.size())};
    }
    default: return from_field(type, message.int32_data());
  }
}

}  // namespace tw::onnx
