#pragma once

#include "graph/builder.h"

namespace tw::graph {

/// A value with its builder, so that a decomposition reads as its formula. A number beside one
/// becomes a scalar of its type.
class Term {
 public:
  Term(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  operator ValueId() const { return id_; }
  Dims dims() const { return builder_->dims(id_); }
  int rank() const { return builder_->rank(id_); }
  DType dtype() const { return builder_->dtype(id_); }

  Term with(ValueId id) const { return {*builder_, id}; }
  Term with(double number) const { return with(builder_->scalar(number, id_)); }

  template <class... Others>
  Term apply(Function function, Others... others) const {
    return with(builder_->apply(function, {id_, with(others)...}));
  }
  /// Of a condition.
  Term choose(ValueId then, ValueId otherwise) const {
    return apply(Function::kWhere, then, otherwise);
  }
  Term clamp(auto low, auto high) const {
    return apply(Function::kMax, low).apply(Function::kMin, high);
  }
  Term cast(DType to) const { return with(builder_->cast(id_, to)); }
  Term reshape(const Dims& shape) const { return with(builder_->reshape(id_, shape)); }
  Term expand(const Dims& shape) const { return with(builder_->expand(id_, shape)); }
  Term transpose(const Shape& order) const { return with(builder_->transpose(id_, order)); }
  Term swap(int a, int b) const { return with(builder_->swap_axes(id_, a, b)); }
  Term slice(int axis, const Dim& start, const Dim& extent, std::int64_t step = 1) const {
    return with(builder_->slice(id_, axis, start, extent, step));
  }
  Term reversed(int axis) const { return slice(axis, dims()[axis] - 1, dims()[axis], -1); }
  /// One entry along an axis, without that axis.
  Term at(int axis, const Dim& index) const {
    Dims shape = dims();
    shape.erase(shape.begin() + axis);
    return slice(axis, index, 1).reshape(shape);
  }
  /// With a new axis of 1.
  Term widened(int axis) const {
    Dims shape = dims();
    shape.insert(shape.begin() + axis, 1);
    return reshape(shape);
  }
  /// With `axis` and all after it merged into one.
  Term merged_from(int axis) const {
    Dims shape = dims();
    const Dim rest = product(std::span(shape).subspan(axis));
    shape.resize(axis);
    shape.push_back(rest);
    return reshape(shape);
  }
  /// A list, in a shape that broadcasts along one axis of a tensor.
  Term along(int axis, int rank) const {
    Dims shape(rank - axis, 1);
    shape[0] = product(dims());
    return reshape(shape);
  }
  Term matmul(ValueId right) const { return with(builder_->matmul(id_, right)); }
  /// The elements at these places along an axis.
  Term pick(int axis, ValueId places) const {
    return with(builder_->add(Gather{Gather::Form::kElements, axis}, {id_, places}));
  }

  // Along the last axis, which stays as an axis of 1.
  Term sum() const { return reduce(Reduction::kSum); }
  Term mean() const { return reduce(Reduction::kMean); }
  Term max() const { return reduce(Reduction::kMax); }

  Term operator-() const { return apply(Function::kNeg); }
  Term operator!() const { return apply(Function::kNot); }
  Term operator+(auto other) const { return apply(Function::kAdd, other); }
  Term operator-(auto other) const { return apply(Function::kSub, other); }
  Term operator*(auto other) const { return apply(Function::kMul, other); }
  Term operator/(auto other) const { return apply(Function::kDiv, other); }
  Term operator&(Term other) const { return apply(Function::kAnd, other); }
  Term operator<(auto other) const { return apply(Function::kLess, other); }
  Term operator>(auto other) const { return with(other) < id_; }
  Term operator<=(auto other) const { return apply(Function::kLessOrEqual, other); }
  Term operator>=(auto other) const { return with(other) <= id_; }
  Term equals(auto other) const { return apply(Function::kEqual, other); }

 private:
  Term reduce(Reduction reduction) const { return with(builder_->add(Reduce{reduction}, {id_})); }

  Builder* builder_;
  ValueId id_;
};

/// 0, 1, 2 and so on.
inline Term count_up(Builder& b, const Dim& count, DType dtype = DType::kI64) {
  return {b, b.generate(Generate::Rule::kRange, dtype, {count}, {0, 1})};
}

/// A size, as a scalar.
inline Term size_as(Builder& b, const Dim& size, DType dtype = DType::kI64) {
  return Term(b, b.generate(Generate::Rule::kListed, DType::kI64, {}, {size})).cast(dtype);
}

inline Term joined(Builder& b, int axis, const std::vector<ValueId>& parts) {
  return {b, parts.size() == 1 ? parts[0] : b.add(Concat{axis}, parts)};
}

inline Term softplus(Term x) {
  using enum Function;
  return x.apply(kMax, 0) + (-x.apply(kAbs)).apply(kExp).apply(kLog1p);
}

}  // namespace tw::graph
