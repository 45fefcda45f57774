#pragma once

#include <google/protobuf/message.h>
#include <google/protobuf/unknown_field_set.h>

#include <string>
#include <vector>

/// Fields that ONNX has gained since 1.12, whose definitions we may be built with.
namespace tw::onnx::newer {

inline constexpr int kFunctionDefaults = 11;  // FunctionProto.attribute_proto, from IR 9.
inline constexpr int kFunctionOverload = 13;  // FunctionProto.overload, from IR 10.
inline constexpr int kNodeOverload = 8;       // NodeProto.overload, from IR 10.

/// The bytes of each value of a string or message field, whether or not the definitions know it.
inline std::vector<std::string> values_of(const google::protobuf::Message& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  fields.ParseFromString(message.SerializeAsString());
  std::vector<std::string> values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const auto& field = fields.field(i);
    if (field.number() == number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
      values.push_back(field.length_delimited());
  }
  return values;
}

}  // namespace tw::onnx::newer
