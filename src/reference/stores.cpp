// Operators that write into a tensor.

#include <cmath>
#include <cstring>

#include "graph/indexing.h"
#include "reference/operators.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace tw::reference {

namespace {

template <class T>
T combined(Function function, T a, T b) {
  // Integers wrap.
  using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  if (function == Function::kAdd) return static_cast<T>(static_cast<Sum>(a) + static_cast<Sum>(b));
  if (function == Function::kMul) return static_cast<T>(static_cast<Sum>(a) * static_cast<Sum>(b));
  return (function == Function::kMax ? b > a : b < a) || std::isnan(b) ? b : a;
}

}  // namespace

Tensor scatter(const graph::Scatter& op, std::span<const Tensor> in) {
  const graph::BlockTable table = graph::block_table(op.places, in[0].shape(), in[1]);
  InterruptCounter interrupts;
  if (op.function != Function::kWhere) {
    return with_widest(in[0].dtype(), [&]<class T>(T) {
      std::vector<T> values = in[0].to<T>();
      const std::vector<T> updates = in[2].to<T>();
      for (std::int64_t i = 0; i < std::ssize(updates); ++i) {
        interrupts.count();
        T& value = values[table.starts[i / table.block] + i % table.block];
        value = combined(op.function, value, updates[i]);
      }
      return Tensor::from(in[0].type(), values);
    });
  }
  const std::int64_t size = size_of(in[0].dtype());
  std::string bytes(in[0].bytes());
  const char* update = in[2].bytes().data();
  for (const std::int64_t start : table.starts) {
    interrupts.count(table.block);
    std::memcpy(&bytes[start * size], update, table.block * size);
    update += table.block * size;
  }
  return {in[0].type(), std::move(bytes)};
}

Tensor overwrite(const graph::Overwrite& op, std::span<const Tensor> in) {
  const Shape& shape = in[0].shape();
  const std::int64_t length = shape[op.axis];
  const std::int64_t fresh = in[1].shape()[op.axis];
  const std::int64_t runs = element_count(std::span(shape).first(op.axis));
  const std::int64_t each = in[0].type().bytes() / runs / length;
  const auto starts = in[2].to<std::int64_t>();
  std::string bytes(in[0].bytes());
  InterruptCounter interrupts;
  for (std::int64_t run = 0; run < runs; ++run) {
    interrupts.count(fresh);
    const std::int64_t start = starts[run / (runs / shape[0])];
    require(start >= 0 && (op.wraps || start <= length - fresh),
            "{} entries from {} on do not fit a cache of {}", fresh, start, length);
    for (std::int64_t i = 0; i < fresh; ++i) {
      std::memcpy(&bytes[(run * length + (start % length + i) % length) * each],
                  &in[1].bytes()[(run * fresh + i) * each], each);
    }
  }
  return {in[0].type(), std::move(bytes)};
}

}  // namespace tw::reference
