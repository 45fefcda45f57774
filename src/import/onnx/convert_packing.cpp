// Pack and Unpack. Both go through single bits: codes, their groups, bits, and words.

#include <bit>
#include <limits>

#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

/// So many digits make one number.
struct Numeral {
  std::int64_t radix;
  std::int64_t digits;
};

struct Packing {
  Numeral codes;
  Numeral group_bits;
};

Packing read_packing(const NodeView& node) {
  const bool has_bits = node.attribute("bits") != nullptr;
  require(has_bits != (node.attribute("radix") != nullptr) &&
              has_bits != (node.attribute("group_size") != nullptr),
          "it needs either bits, or both radix and group_size");
  const std::int64_t bits = node.integer("bits", 1);
  require(bits >= 1 && bits <= 8, "bits is {}, but must be from 1 to 8", bits);
  const Numeral codes{node.integer("radix", std::int64_t{1} << bits),
                      node.integer("group_size", 1)};
  require(codes.radix >= 2 && codes.radix <= 256 && codes.digits >= 1,
          "radix must be from 2 to 256, and group_size positive");
  std::int64_t groups = 1;
  for (std::int64_t i = 0; i < codes.digits; ++i) {
    require(groups <= std::numeric_limits<std::int64_t>::max() / codes.radix,
            "a group of {} codes does not fit 63 bits", codes.digits);
    groups *= codes.radix;
  }
  return {codes, {2, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(groups - 1)))}};
}

Term place_values(Builder& b, const Numeral& form) {
  Shape values{1};
  while (std::ssize(values) < form.digits) values.push_back(values.back() * form.radix);
  return {b, b.constant(vector_of(DType::kI64, values))};
}

/// Along the last axis, with the least significant digit first.
Term digits_of(Builder& b, Term numbers, const Numeral& form) {
  return (numbers.widened(numbers.rank()) / place_values(b, form))
      .apply(Function::kMod, static_cast<double>(form.radix))
      .merged_from(numbers.rank() - 1);
}

/// The inverse. Zeros fill up the last number.
Term numbers_of(Builder& b, Term digits, const Numeral& form) {
  const int last = digits.rank() - 1;
  Dims shape = digits.dims();
  const Dim given = shape[last];
  shape[last] = (given + (form.digits - 1)) / form.digits;
  shape.push_back(form.digits);
  const Term filled =
      digits.with(padded(b, digits, last, 0, shape[last] * form.digits - given, digits.with(0)));
  return (filled.reshape(shape) * place_values(b, form)).sum().at(last + 1, 0);
}

Numeral word_of(DType dtype) {
  require(dtype == DType::kU8 || dtype == DType::kU32,
          "its words are {}, but must be uint8 or uint32", name_of(dtype));
  return {2, std::int64_t{8} * size_of(dtype)};
}

Term axis_last(Term x, const NodeView& node) {
  return x.swap(normalize_axis(node.integer("axis", -1), x.rank()), x.rank() - 1);
}

Results pack(Builder& b, const NodeView& node) {
  const Packing form = read_packing(node);
  const DType dtype = node.dtype("output_type", DType::kU8);
  const Term codes = axis_last({b, node.input(0)}, node).cast(DType::kI64);
  const Term bits = digits_of(b, numbers_of(b, codes, form.codes), form.group_bits);
  return {axis_last(numbers_of(b, bits, word_of(dtype)).cast(dtype), node)};
}

Results unpack(Builder& b, const NodeView& node) {
  const Packing form = read_packing(node);
  const Term words = axis_last({b, node.input(0)}, node);
  const Numeral word = word_of(words.dtype());
  const Dim count = node.size(1);
  require(count >= 0 && count <= kMaxElements, "count is {}, which is out of range",
          count.example());
  const Dim used = (count + (form.codes.digits - 1)) / form.codes.digits * form.group_bits.digits;
  require(words.dims().back() == (used + (word.digits - 1)) / word.digits,
          "{} words do not hold exactly {} codes", words.dims().back().example(), count.example());
  const int last = words.rank() - 1;
  const Term bits = digits_of(b, words.cast(DType::kI64), word).slice(last, 0, used);
  const Term codes = digits_of(b, numbers_of(b, bits, form.group_bits), form.codes);
  return {axis_last(codes.slice(last, 0, count).cast(DType::kU8), node)};
}

}  // namespace

void add_packing_converters(Converters& table) {
  table.insert({{"Pack", pack}, {"Unpack", unpack}});
}

}  // namespace tw::onnx
