#pragma once

#include <tilewright/dtype.h>

#include <cstdint>
#include <optional>
#include <variant>

#include "targets/ipu21/target/aspect.h"

/// The answers that the planner can be given.
namespace tw::ipu::mid {

struct Count {
  std::int64_t value = 0;
  bool operator==(const Count&) const = default;
};

struct All {
  bool operator==(const All&) const = default;
};

/// Row-major blocks.
struct RowGrid {
  std::int64_t down = 1, across = 1;
  bool operator==(const RowGrid&) const = default;
};

/// How many parts each axis of a product is cut into. Their product is the number of tiles used.
struct GemmGrid {
  std::int64_t batch = 1, rows = 1, columns = 1, inner = 1;
  bool operator==(const GemmGrid&) const = default;
};

/// How a product of a few rows with a weight is computed.
enum class Method : std::uint8_t {
  kPanels,   // As any other: the weights are the matrix unit's panels.
  kDots,     // By dot products, without the matrix unit.
  kSwapped,  // The rows are the panel, and the weights stream past it.
};

/// Which operand the two tiles of a pair have in common, and so can hear in paired mode.
enum class Pairing : std::uint8_t { kLeft, kRight };

/// How an activation becomes an operand of a product, which many tiles need at once.
struct Route {
  enum class Cast : std::uint8_t {
    kNone,
    kAtProducer,
    kPartAtProducer,
    kOnRelay,
    kAfterReplication
  };
  /// Each tile that needs a cell first assembles a share of it, and then multicasts that. The
  /// scattered pieces reach one tile and not all, and the shares are long enough for paired mode.
  bool relay = false;
  Cast cast = Cast::kNone;
  bool casts_at_producer() const {
    return cast == Cast::kAtProducer || cast == Cast::kPartAtProducer;
  }
  bool operator==(const Route&) const = default;
};

/// The `inner` tiles that hold partial sums of one block share its reduction in this many pieces.
struct SumSplit {
  std::int64_t rows = 1, columns = 1;
  bool operator==(const SumSplit&) const = default;
};

/// Partial sums are added on the tiles that made them.
struct InGroup {
  std::optional<SumSplit> split = {};  // The most even one, if empty.
  bool operator==(const InGroup&) const = default;
};

/// The tiles that hold an operand now.
struct Producer {
  int operand = 0;  // Among those that are stored whole.
  bool operator==(const Producer&) const = default;
};

using Answer = std::variant<bool, DType, Count, All, RowGrid, GemmGrid, Method, Pairing, Route,
                            InGroup, Producer>;

/// Whether it relies on how the producer stores its result, which an edit elsewhere may change.
inline bool relies_on_producer(const Answer& answer) {
  const auto* route = std::get_if<Route>(&answer);
  return std::holds_alternative<Producer>(answer) ||
         (route != nullptr && route->casts_at_producer());
}

}  // namespace tw::ipu::mid
