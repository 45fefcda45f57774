#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "graph/indexing.h"
#include "support/strided.h"

namespace tw::ipu::mid {

enum class ValueId : std::uint32_t {};

struct View;
using ViewPtr = std::shared_ptr<const View>;

/// A tensor described as elements of stored values. Reshapes, transposes, slices, broadcasts,
/// concatenations and constant gathers cost nothing until a Move reads through them. Every index
/// is a position in the flattened tensor.
struct View {
  struct Remap {
    Strided map;
    Shape dense;  // The strides of the result.
  };
  /// Each row of the result is a row of every operand in turn, and these are their ends.
  struct Join {
    std::vector<std::int64_t> ends;
  };
  /// Runs of whole rows, `width` long. Run i starts at the operand's row `starts[i]`, and ends at
  /// the result's row `ends[i]`.
  struct Rows {
    std::int64_t width;
    std::vector<std::int64_t> starts = {};
    std::vector<std::int64_t> ends = {};

    std::int64_t count() const { return ends.empty() ? 0 : ends.back(); }
    void add(std::int64_t start, std::int64_t rows);
  };

  std::variant<ValueId, Remap, Join, graph::BlockTable, Rows> step;
  std::vector<ViewPtr> operands = {};
  int steps = 0;  // In the whole tree.
};

ViewPtr view_of(ValueId value);
ViewPtr remapped(ViewPtr operand, const Strided& map);
/// `widths` has the length of a row of each operand.
ViewPtr joined(std::vector<ViewPtr> operands, const std::vector<std::int64_t>& widths);
/// The table has no padding.
ViewPtr looked_up(ViewPtr operand, graph::BlockTable table);

ViewPtr picked_rows(ViewPtr operand, View::Rows rows);

/// `count` elements, `stride` apart.
struct Run {
  std::int64_t index;
  std::int64_t stride;
  std::int64_t count;
};

struct StoredRun {
  ValueId value;
  Run run;
};

/// Where the first elements of `run` are stored: at least one, and as many as stay evenly spaced.
StoredRun resolve(const View& view, Run run);

/// Whether the view is made of remaps and picked rows that keep each aligned run of `count`
/// elements together.
bool keeps_groups(const View& view, std::int64_t count);
/// The same view of `value`, in place of every value that it reads now.
ViewPtr with_value(const ViewPtr& view, ValueId value);

/// The remap that reads the stored value, if the view is a chain of steps that starts with one.
const Strided* first_remap(const View& view);
/// The same chain, with `value` in place of that remap's result.
ViewPtr after_first_remap(const ViewPtr& view, ValueId value);

std::vector<ValueId> values_read(const View& view);
std::string to_string(const View& view);

}  // namespace tw::ipu::mid
