#include "graph/size_arithmetic.h"

#include <algorithm>
#include <numeric>

namespace tw::graph {
namespace {

constexpr std::int64_t kLongestSizes = 64;

/// A tensor that counts up from `first`. Moving it shows where each element of a list would go.
Tensor places(const Shape& shape, std::int64_t first) {
  Shape numbers(element_count(shape));
  std::iota(numbers.begin(), numbers.end(), first);
  return Tensor::from({DType::kI64, shape}, numbers);
}

Dims picked(const Dims& from, const Tensor& places) {
  Dims result;
  for (const std::int64_t place : places.span<std::int64_t>()) result.push_back(from[place]);
  return result;
}

std::optional<Dim> apply_to_sizes(Function function, const Dim& a, const Dim& b, const Dim& c) {
  using enum Function;
  switch (function) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kFmod: return a % b;
    case kMod: return a >= 0 && b > 0 ? std::optional(a % b) : std::nullopt;
    case kMax: return std::max(a, b);
    case kMin: return std::min(a, b);
    case kNeg: return -a;
    case kAbs: return a < 0 ? -a : a;
    case kEqual: return a == b;
    case kLess: return a < b;
    case kLessOrEqual: return a <= b;
    case kWhere: return a != 0 ? b : c;
    default: return {};
  }
}

std::optional<Dims> apply_to_lists(Function function, std::vector<Dims> in,
                                   const std::vector<Shape>& shapes, const Shape& shape) {
  for (std::size_t i = 0; i < in.size(); ++i)
    in[i] = picked(in[i], read_strided(places(shapes[i], 0), broadcast_to(shapes[i], shape)));
  Dims result;
  for (std::size_t i = 0; i < in[0].size(); ++i) {
    const auto size = apply_to_sizes(function, in[0][i], in[in.size() / 2][i], in.back()[i]);
    if (!size) return {};
    result.push_back(*size);
  }
  return result;
}

}  // namespace

std::optional<Dims> fold_sizes(const Builder& b, const Op& op, std::span<const ValueId> operands,
                               const Shape& shape, const Folder& folder) {
  if (operands.empty() || element_count(shape) > kLongestSizes) return {};
  std::vector<Dims> lists;
  std::vector<Shape> shapes;
  for (const ValueId id : operands) {
    const TensorType& type = b.graph().type(id);
    auto list = type.count() <= kLongestSizes ? b.elements(id) : std::nullopt;
    if (!list) return {};
    lists.push_back(std::move(*list));
    shapes.push_back(type.shape);
  }
  if (const auto* pointwise = std::get_if<Pointwise>(&op))
    return apply_to_lists(pointwise->function, std::move(lists), shapes, shape);
  if (const auto* cast = std::get_if<Cast>(&op)) {
    if (cast->to != DType::kI64 && cast->to != DType::kI32) return {};
    return lists[0];
  }
  if (!only_moves(op) || std::holds_alternative<Patches>(op)) return {};

  Dims all;
  std::vector<Tensor> moved;
  for (std::size_t i = 0; i < lists.size(); ++i) {
    const bool is_indices = i == 1 && std::holds_alternative<Gather>(op);
    moved.push_back(is_indices ? Tensor::from({DType::kI64, shapes[i]}, lists[i].pinned())
                               : places(shapes[i], std::ssize(all)));
    all.insert(all.end(), lists[i].begin(), lists[i].end());
  }
  return picked(all, folder(op, moved));
}

}  // namespace tw::graph
