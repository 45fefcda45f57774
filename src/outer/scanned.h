#pragma once

#include "outer/stand_ins.h"

namespace tw::outer {

/// What each pass of a loop adds to its outputs.
class Scanned {
 public:
  /// For the body's outputs from `first` on.
  Scanned(const onnx::SourceNode::Branch& body, std::size_t first);

  std::size_t size() const { return lists_.size(); }

  /// Takes them off the end of the body's results.
  void take_from(Values& results);

  /// Whether there has been no pass, and the body does not declare the whole type of each.
  bool lacks_types() const;
  /// Takes the types of all the body's results, if they are known.
  void infer_from(const std::optional<ResultTypes>& types);

  void append_to(Values& results, const Shape& axes, const Shape& reversed);

 private:
  Tensor empty(std::size_t index, std::int64_t axis) const;

  std::span<const onnx::proto::TypeProto> declared_;
  ResultTypes inferred_;
  std::vector<Sequence> lists_;
};

}  // namespace tw::outer
