#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "support/tensor.h"

/// Sizes that follow a model's symbolic dimensions.
///
/// A model is imported once, at an example of its input shapes. A Dim computes like the integer
/// that it is in that example, and also remembers how it follows from the dimensions. Whenever code
/// branches on one, the outcome is noted as a guard. So the graph is right for every shape at which
/// the guards hold, however the code that made it was written.
namespace tw::graph {

class Symbols;

class Dim {
 public:
  Dim(std::int64_t fixed = 0) : example_(fixed) {}

  bool is_fixed() const { return symbols_ == nullptr; }
  /// For code that needs a plain number. The graph then holds only where this keeps its value.
  std::int64_t pinned() const;
  /// Notes no guard, so it is only for messages, and for checks that each shape gets again.
  std::int64_t example() const { return example_; }
  /// The graph then holds only where this is 1 or equal to `extent`, as it is in the example.
  void note_broadcast_to(const Dim& extent) const;
  /// Equal for two that are equal at every shape by their form alone. It notes no guard either.
  std::pair<bool, std::int64_t> form() const {
    return {is_fixed(), is_fixed() ? example_ : expression_};
  }

  // Overflow wraps. Division is towards zero, and throws Error for a divisor of zero.
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator/(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a) { return a * -1; }
  friend Dim operator-(const Dim& a, const Dim& b) { return a + -b; }
  friend Dim operator%(const Dim& a, const Dim& b) { return a - a / b * b; }

  friend bool operator==(const Dim& a, const Dim& b);
  friend bool operator<(const Dim& a, const Dim& b);
  friend bool operator>(const Dim& a, const Dim& b) { return b < a; }
  friend bool operator<=(const Dim& a, const Dim& b) { return !(b < a); }
  friend bool operator>=(const Dim& a, const Dim& b) { return !(a < b); }

 private:
  friend class Symbols;

  std::int64_t example_;
  Symbols* symbols_ = nullptr;
  std::uint32_t expression_ = 0;
};

/// A shape, or another list of sizes.
struct Dims : std::vector<Dim> {
  using vector::vector;
  Dims(const Shape& fixed) : vector(fixed.begin(), fixed.end()) {}

  bool is_fixed() const;
  Shape pinned() const;
  Shape example() const;
  bool has_form_of(const Dims& other) const;
};

Dim product(std::span<const Dim> dims);
Dims dense_steps(const Dims& shape);
/// NumPy's broadcasting. Throws Error if the examples disagree, and notes guards for other shapes.
Dims broadcast_dims(const Dims& a, const Dims& b);

/// A graph's symbolic dimensions, the expressions made of them, and its guards.
class Symbols {
 public:
  Symbols() = default;
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;

  /// Symbols are numbered in the order in which they are made.
  Dim add_symbol(std::int64_t example);

  /// What every Dim is worth at one set of shapes.
  class Values {
   public:
    std::int64_t of(const Dim& dim) const {
      return dim.is_fixed() ? dim.example_ : expressions_[dim.expression_];
    }
    Shape of(const Dims& dims) const;

   private:
    friend class Symbols;
    std::vector<std::int64_t> expressions_;
  };
  /// Adds a guard that is no single comparison. Of those with the same `key`, one is kept.
  void add_check(std::vector<std::int64_t> key, std::function<bool(const Values&)> holds);
  /// Nothing if a guard fails.
  std::optional<Values> evaluate(std::span<const std::int64_t> symbols) const;
  /// For a caller that has another way of knowing that the graph holds there.
  std::optional<Values> evaluate_unguarded(std::span<const std::int64_t> symbols) const;

 private:
  friend class Dim;
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator/(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b);
  friend bool operator<(const Dim& a, const Dim& b);

  /// Earlier expressions that are symbols or quotients, in order.
  using Factors = std::vector<std::uint32_t>;
  /// A coefficient, never zero, for each product. So equal sums have one form.
  using Polynomial = std::map<Factors, std::uint64_t>;

  struct Expression {
    enum class Kind : std::uint8_t { kSymbol, kQuotient, kPolynomial };
    Kind kind;
    std::uint32_t left = 0;  // The symbol's number, or the dividend.
    std::uint32_t right = 0;
    Polynomial terms = {};

    auto operator<=>(const Expression&) const = default;
  };
  enum class Relation : std::uint8_t { kEqual, kLess, kBroadcastsTo };
  struct Guard {
    std::uint32_t left;
    Relation relation;
    std::uint32_t right;
    bool outcome;

    auto operator<=>(const Guard&) const = default;
  };

  static Symbols& of(const Dim& a, const Dim& b) { return *(a.symbols_ ? a : b).symbols_; }
  static std::optional<Polynomial> exact_quotient(const Polynomial& a, const Polynomial& b);
  static bool is_related(std::int64_t a, Relation relation, std::int64_t b);

  Polynomial terms_of(const Dim& dim) const;
  std::uint32_t intern(Expression expression);
  std::uint32_t intern(const Dim& dim);
  Dim make(Expression expression, std::int64_t example);
  Dim make(Polynomial terms, std::int64_t example);
  bool note(const Dim& a, Relation relation, const Dim& b);

  std::uint32_t symbol_count_ = 0;
  std::map<Expression, std::uint32_t> numbers_;
  std::vector<const Expression*> expressions_;
  std::set<Guard> guards_;
  std::map<std::vector<std::int64_t>, std::function<bool(const Values&)>> checks_;
};

}  // namespace tw::graph
