#include "graph/dim.h"

#include <algorithm>

#include "support/error.h"

namespace tw::graph {
namespace {

using Unsigned = std::uint64_t;

/// A model could otherwise square a sum again and again. Past these, operands are pinned.
constexpr std::size_t kMostTerms = 32;
constexpr std::size_t kMostFactors = 16;

std::int64_t wrapped_quotient(std::int64_t a, std::int64_t b) {
  return b == -1 ? static_cast<std::int64_t>(-static_cast<Unsigned>(a)) : a / b;
}

}  // namespace

std::int64_t Dim::pinned() const {
  if (!is_fixed()) symbols_->note(*this, Symbols::Relation::kEqual, example_);
  return example_;
}

void Dim::note_broadcast_to(const Dim& extent) const {
  if (form() != extent.form() && form() != Dim(1).form())
    Symbols::of(*this, extent).note(*this, Symbols::Relation::kBroadcastsTo, extent);
}

Dim operator+(const Dim& a, const Dim& b) {
  const auto sum = static_cast<std::int64_t>(static_cast<Unsigned>(a.example_) + b.example_);
  if (a.is_fixed() && b.is_fixed()) return sum;
  Symbols& symbols = Symbols::of(a, b);
  Symbols::Polynomial terms = symbols.terms_of(a);
  for (const auto& [factors, coefficient] : symbols.terms_of(b)) terms[factors] += coefficient;
  if (terms.size() > kMostTerms) return Dim(a.pinned()) + b.pinned();
  return symbols.make(std::move(terms), sum);
}

Dim operator*(const Dim& a, const Dim& b) {
  const auto result = static_cast<std::int64_t>(static_cast<Unsigned>(a.example_) * b.example_);
  if (a.is_fixed() && b.is_fixed()) return result;
  Symbols& symbols = Symbols::of(a, b);
  const Symbols::Polynomial right = symbols.terms_of(b);
  Symbols::Polynomial terms;
  for (const auto& [left_factors, left_coefficient] : symbols.terms_of(a)) {
    for (const auto& [right_factors, right_coefficient] : right) {
      Symbols::Factors factors;
      std::ranges::merge(left_factors, right_factors, std::back_inserter(factors));
      if (factors.size() > kMostFactors || terms.size() > kMostTerms)
        return Dim(a.pinned()) * b.pinned();
      terms[factors] += left_coefficient * right_coefficient;
    }
  }
  return symbols.make(std::move(terms), result);
}

Dim operator/(const Dim& a, const Dim& b) {
  require(b != 0, "integer division by zero");
  const std::int64_t quotient = wrapped_quotient(a.example_, b.example_);
  if (a.is_fixed() && b.is_fixed()) return quotient;
  if (a.form() == b.form()) return 1;
  Symbols& symbols = Symbols::of(a, b);
  // Cancelling is right only while the dividend has not wrapped, which a tensor's size never does.
  if (auto exact = Symbols::exact_quotient(symbols.terms_of(a), symbols.terms_of(b));
      exact && a >= -kMaxElements && a <= kMaxElements)
    return symbols.make(std::move(*exact), quotient);
  return symbols.make({Symbols::Expression::Kind::kQuotient, symbols.intern(a), symbols.intern(b)},
                      quotient);
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.is_fixed() && b.is_fixed()) return a.example_ == b.example_;
  return a.form() == b.form() || Symbols::of(a, b).note(a, Symbols::Relation::kEqual, b);
}

bool operator<(const Dim& a, const Dim& b) {
  if (a.is_fixed() && b.is_fixed()) return a.example_ < b.example_;
  return a.form() != b.form() && Symbols::of(a, b).note(a, Symbols::Relation::kLess, b);
}

bool Dims::is_fixed() const { return std::ranges::all_of(*this, &Dim::is_fixed); }

Shape Dims::pinned() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Dim::pinned);
  return shape;
}

Shape Dims::example() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Dim::example);
  return shape;
}

bool Dims::has_form_of(const Dims& other) const {
  return std::ranges::equal(*this, other, {}, &Dim::form, &Dim::form);
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dims dense_steps(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (auto axis = std::ssize(shape) - 2; axis >= 0; --axis)
    strides[axis] = strides[axis + 1] * shape[axis + 1];
  return strides;
}

Dims broadcast_dims(const Dims& a, const Dims& b) {
  broadcast(a.example(), b.example());
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    Dim& extent = result[result.size() - shorter.size() + i];
    Dim other = shorter[i];
    // A fixed extent decides by itself, whether the other is 1 or equal to it.
    if (other.is_fixed() ? other != 1 : extent.form() != other.form() && extent == 1)
      std::swap(extent, other);
    other.note_broadcast_to(extent);
  }
  return result;
}

Dim Symbols::add_symbol(std::int64_t example) {
  return make({Expression::Kind::kSymbol, symbol_count_++}, example);
}

Shape Symbols::Values::of(const Dims& dims) const {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), [&](const Dim& dim) { return of(dim); });
  return shape;
}

std::optional<Symbols::Values> Symbols::evaluate_unguarded(
    std::span<const std::int64_t> symbols) const {
  Values values;
  std::vector<std::int64_t>& known = values.expressions_;
  for (const Expression* expression : expressions_) {
    const auto& [kind, left, right, terms] = *expression;
    if (kind == Expression::Kind::kSymbol) {
      known.push_back(symbols[left]);
    } else if (kind == Expression::Kind::kQuotient) {
      if (known[right] == 0) return {};
      known.push_back(wrapped_quotient(known[left], known[right]));
    } else {
      Unsigned sum = 0;
      for (const auto& [factors, coefficient] : terms) {
        Unsigned term = coefficient;
        for (const std::uint32_t factor : factors) term *= known[factor];
        sum += term;
      }
      known.push_back(static_cast<std::int64_t>(sum));
    }
  }
  return values;
}

std::optional<Symbols::Values> Symbols::evaluate(std::span<const std::int64_t> symbols) const {
  std::optional<Values> values = evaluate_unguarded(symbols);
  if (!values) return {};
  const std::vector<std::int64_t>& known = values->expressions_;
  for (const auto& [left, relation, right, outcome] : guards_) {
    if (is_related(known[left], relation, known[right]) != outcome) return {};
  }
  for (const auto& [key, holds] : checks_) {
    if (!holds(*values)) return {};
  }
  return values;
}

void Symbols::add_check(std::vector<std::int64_t> key, std::function<bool(const Values&)> holds) {
  checks_[std::move(key)] = std::move(holds);
}

bool Symbols::is_related(std::int64_t a, Relation relation, std::int64_t b) {
  if (relation == Relation::kLess) return a < b;
  return a == b || (relation == Relation::kBroadcastsTo && a == 1);
}

/// If `b` is one term, which divides each of those of `a`.
std::optional<Symbols::Polynomial> Symbols::exact_quotient(const Polynomial& a,
                                                           const Polynomial& b) {
  if (b.size() != 1) return {};
  const Factors& cancelled = b.begin()->first;
  const auto divisor = static_cast<std::int64_t>(b.begin()->second);
  Polynomial quotient;
  for (const auto& [factors, unsigned_coefficient] : a) {
    const auto coefficient = static_cast<std::int64_t>(unsigned_coefficient);
    if (divisor <= 0 || coefficient < -kMaxElements || coefficient > kMaxElements ||
        coefficient % divisor != 0 || !std::ranges::includes(factors, cancelled))
      return {};
    Factors rest;
    std::ranges::set_difference(factors, cancelled, std::back_inserter(rest));
    quotient[rest] = coefficient / divisor;
  }
  return quotient;
}

Symbols::Polynomial Symbols::terms_of(const Dim& dim) const {
  if (dim.is_fixed()) return {{{}, static_cast<Unsigned>(dim.example_)}};
  const Expression& expression = *expressions_[dim.expression_];
  if (expression.kind == Expression::Kind::kPolynomial) return expression.terms;
  return {{{dim.expression_}, 1}};
}

std::uint32_t Symbols::intern(Expression expression) {
  const auto [entry, is_new] = numbers_.try_emplace(std::move(expression), expressions_.size());
  if (is_new) expressions_.push_back(&entry->first);
  return entry->second;
}

std::uint32_t Symbols::intern(const Dim& dim) {
  return dim.is_fixed() ? intern({Expression::Kind::kPolynomial, 0, 0, terms_of(dim)})
                        : dim.expression_;
}

Dim Symbols::make(Expression expression, std::int64_t example) {
  Dim dim(example);
  dim.symbols_ = this;
  dim.expression_ = intern(std::move(expression));
  return dim;
}

Dim Symbols::make(Polynomial terms, std::int64_t example) {
  std::erase_if(terms, [](const auto& term) { return term.second == 0; });
  if (terms.empty() || (terms.size() == 1 && terms.begin()->first.empty())) return example;
  const auto& [factors, coefficient] = *terms.begin();
  if (terms.size() == 1 && factors.size() == 1 && coefficient == 1)
    return make(*expressions_[factors[0]], example);
  return make({Expression::Kind::kPolynomial, 0, 0, std::move(terms)}, example);
}

bool Symbols::note(const Dim& a, Relation relation, const Dim& b) {
  const bool outcome = is_related(a.example_, relation, b.example_);
  guards_.insert({intern(a), relation, intern(b), outcome});
  return outcome;
}

}  // namespace tw::graph
