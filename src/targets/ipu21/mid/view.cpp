#include "targets/ipu21/mid/view.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <optional>

#include "support/arithmetic.h"
#include "support/ids.h"
#include "support/overloaded.h"

namespace tw::ipu::mid {
namespace {

ViewPtr make(View view) {
  view.steps = 1;
  for (const ViewPtr& operand : view.operands) view.steps += operand->steps;
  return std::make_shared<const View>(std::move(view));
}

Run through(const View::Remap& remap, const Run& run) {
  const Strided& map = remap.map;
  Run result{map.offset, 0, run.stride == 0 ? run.count : 1};
  std::int64_t rest = run.index;
  bool found = run.stride <= 0;
  for (std::size_t axis = 0; axis < map.shape.size(); ++axis) {
    const std::int64_t at = rest / remap.dense[axis];
    rest %= remap.dense[axis];
    result.index += at * map.strides[axis];
    if (found || remap.dense[axis] > run.stride) continue;
    found = true;
    if (run.stride % remap.dense[axis] != 0) continue;  // The run moves along several axes at once.
    const std::int64_t step = run.stride / remap.dense[axis];
    result.stride = step * map.strides[axis];
    result.count = std::min(run.count, ceil_div(map.shape[axis] - at, step));
  }
  return result;
}

/// How many elements of `run` fit in the `room` that starts at its first.
std::int64_t count_within(const Run& run, std::int64_t room) {
  return run.stride == 0  ? run.count
         : run.stride < 0 ? 1
                          : std::min(run.count, ceil_div(room, run.stride));
}

StoredRun through(const View::Join& join, const std::vector<ViewPtr>& operands, const Run& run) {
  const std::int64_t total = join.ends.back();
  const std::int64_t column = run.index % total;
  const auto part = std::ranges::upper_bound(join.ends, column) - join.ends.begin();
  const std::int64_t start = part == 0 ? 0 : join.ends[part - 1];
  const std::int64_t width = join.ends[part] - start;
  const std::int64_t index = run.index / total * width + column - start;
  if (run.stride % total == 0)
    return resolve(*operands[part], {index, run.stride / total * width, run.count});
  return resolve(*operands[part], {index, run.stride, count_within(run, join.ends[part] - column)});
}

/// `outer` of `inner`'s result as one map, if each of its axes runs along one axis of that.
std::optional<Strided> composed(const Strided& outer, const View::Remap& inner) {
  if (outer.offset != 0) return {};
  Strided both{outer.shape, {}, inner.map.offset};
  Shape reach(inner.dense.size());
  for (std::size_t i = 0; i < outer.shape.size(); ++i) {
    const std::int64_t stride = outer.strides[i];
    if (stride <= 0) return {};
    const auto axis =
        std::ranges::lower_bound(inner.dense, stride, std::greater()) - inner.dense.begin();
    const std::int64_t step = stride / inner.dense[axis];
    reach[axis] += step * (outer.shape[i] - 1);
    if (stride % inner.dense[axis] != 0 || reach[axis] >= inner.map.shape[axis]) return {};
    both.strides.push_back(step * inner.map.strides[axis]);
  }
  return both;
}

}  // namespace

ViewPtr view_of(ValueId value) { return std::make_shared<const View>(View{value}); }

ViewPtr remapped(ViewPtr operand, const Strided& map) {
  const Strided simplest = coalesced(map);
  // Attention's keys are transposed twice, and are then seen to be in whole words again.
  const auto* inner = std::get_if<View::Remap>(&operand->step);
  if (inner != nullptr && inner->map.strides.back() > 1) {
    if (const auto both = composed(simplest, *inner)) return remapped(operand->operands[0], *both);
  }
  return make({View::Remap{simplest, dense_strides(simplest.shape)}, {std::move(operand)}});
}

ViewPtr joined(std::vector<ViewPtr> operands, const std::vector<std::int64_t>& widths) {
  View::Join join{widths};
  std::partial_sum(widths.begin(), widths.end(), join.ends.begin());
  return make({std::move(join), std::move(operands)});
}

ViewPtr looked_up(ViewPtr operand, graph::BlockTable table) {
  return make({std::move(table), {std::move(operand)}});
}

void View::Rows::add(std::int64_t start, std::int64_t rows) {
  const std::int64_t before = ends.size() < 2 ? 0 : ends.end()[-2];
  if (!starts.empty() && starts.back() + count() - before == start) {
    ends.back() += rows;
  } else {
    ends.push_back(count() + rows);
    starts.push_back(start);
  }
}

ViewPtr picked_rows(ViewPtr operand, View::Rows rows) {
  return make({std::move(rows), {std::move(operand)}});
}

StoredRun resolve(const View& view, Run run) {
  return match(
      view.step,
      [&](ValueId value) {
        return StoredRun{value, run};
      },
      [&](const View::Remap& remap) { return resolve(*view.operands[0], through(remap, run)); },
      [&](const View::Join& join) { return through(join, view.operands, run); },
      [&](const View::Rows& rows) {
        const auto i =
            std::ranges::upper_bound(rows.ends, run.index / rows.width) - rows.ends.begin();
        const std::int64_t skipped = rows.starts[i] - (i == 0 ? 0 : rows.ends[i - 1]);
        return resolve(*view.operands[0],
                       {run.index + skipped * rows.width, run.stride,
                        count_within(run, rows.ends[i] * rows.width - run.index)});
      },
      [&](const graph::BlockTable& table) {
        const std::int64_t within = run.index % table.block;
        return resolve(*view.operands[0], {table.starts[run.index / table.block] + within,
                                           run.stride, count_within(run, table.block - within)});
      });
}

bool keeps_groups(const View& view, std::int64_t count) {
  if (const auto* rows = std::get_if<View::Rows>(&view.step))
    return rows->width % count == 0 && keeps_groups(*view.operands[0], count);
  const auto* remap = std::get_if<View::Remap>(&view.step);
  if (!remap) return view.operands.empty();
  const Strided& map = remap->map;
  const auto aligned = [&](std::int64_t n) { return n % count == 0; };
  return map.strides.back() == 1 && aligned(map.shape.back()) && aligned(map.offset) &&
         std::all_of(map.strides.begin(), map.strides.end() - 1, aligned) &&
         keeps_groups(*view.operands[0], count);
}

ViewPtr with_value(const ViewPtr& view, ValueId value) {
  if (view->operands.empty()) return view_of(value);
  View copy = *view;
  for (ViewPtr& operand : copy.operands) operand = with_value(operand, value);
  return make(std::move(copy));
}

const Strided* first_remap(const View& view) {
  if (view.operands.size() != 1) return nullptr;
  if (!view.operands[0]->operands.empty()) return first_remap(*view.operands[0]);
  const auto* remap = std::get_if<View::Remap>(&view.step);
  return remap != nullptr ? &remap->map : nullptr;
}

ViewPtr after_first_remap(const ViewPtr& view, ValueId value) {
  if (view->operands[0]->operands.empty()) return view_of(value);
  return make({view->step, {after_first_remap(view->operands[0], value)}});
}

std::vector<ValueId> values_read(const View& view) {
  if (const auto* value = std::get_if<ValueId>(&view.step)) return {*value};
  std::vector<ValueId> values;
  for (const ViewPtr& operand : view.operands)
    std::ranges::copy(values_read(*operand), std::back_inserter(values));
  return values;
}

std::string to_string(const View& view) {
  std::vector<std::string> texts;
  texts.reserve(view.operands.size());
  for (const ViewPtr& operand : view.operands) texts.push_back(to_string(*operand));
  return match(
      view.step, [](ValueId value) { return fmt::format("v{}", index_of(value)); },
      [&](const View::Remap& remap) {
        return fmt::format("{}({})", graph::to_string(remap.map), texts[0]);
      },
      [&](const View::Rows& rows) {
        return fmt::format("rows<{} runs>({})", rows.starts.size(), texts[0]);
      },
      [&](const View::Join&) { return fmt::format("join({})", fmt::join(texts, ", ")); },
      [&](const graph::BlockTable& table) {
        return fmt::format("lookup<{} x {}>({})", table.starts.size(), table.block, texts[0]);
      });
}

}  // namespace tw::ipu::mid
