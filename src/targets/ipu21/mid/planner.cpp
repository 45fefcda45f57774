#include "targets/ipu21/mid/planner.h"

#include <algorithm>
#include <utility>

#include "targets/ipu21/mid/combine.h"

namespace tw::ipu::mid {
namespace {

/// A longer chain of views is stored instead, which bounds the time to look through one.
constexpr int kLongestView = 64;
constexpr std::int64_t kSmallestShare = 64;  // Elements.
/// A constant is likely to be multicast, and paired mode pays only on longer messages.
constexpr std::int64_t kSmallestConstantShare = 256;
/// Up to this many elements, copying one by one beats an exchange phase and the pack kernel.
constexpr std::int64_t kSmallestPacked = 64;

}  // namespace

Index3 as_rows(const Shape& shape) {
  const std::int64_t columns = shape.empty() ? 1 : shape.back();
  return {1, element_count(shape) / columns, columns};
}

std::optional<Index3> transposition_of(const Source& source) {
  if (!source.view || source.count() <= kSmallestPacked) return {};
  // Probes the last row, since a class token or the like may come first.
  const Shape strides = dense_strides(source.shape);
  for (auto axis = std::ssize(strides) - 1; axis >= 0; --axis) {
    const std::int64_t extent = source.shape[axis];
    if (extent == 1) continue;
    const Run run = resolve(*source.view, {source.count() - 1 - (extent - 1) * strides[axis],
                                           strides[axis], extent})
                        .run;
    if (strides[axis] == 1 && (run.stride == 0 || run.stride == 1)) return {};
    if (run.stride == 1 && run.count > 1)
      return Index3{source.count() / extent / strides[axis], extent, strides[axis]};
  }
  return {};
}

bool Source::is_all(float value) const {
  const auto is_uniform = [&](const Tensor& layer) { return layer.is_all(value); };
  return is_constant() && std::ranges::all_of(unplaced->data.layers, is_uniform);
}

Planner::Planner(const Target& target, const Options& options, std::int64_t mean_bytes,
                 std::int64_t convolutions)
    : options_(options),
      mean_bytes_(mean_bytes),
      convolutions_(convolutions),
      scratch_bytes_(static_cast<std::int64_t>(
          options.scratch_share *
          static_cast<double>(target.machine.usable_bytes() - kElementBytes - mean_bytes))),
      chooser_(options.choices),
      balancer_(target.tiles) {
  program_.target = target;
  program_.precision = options.precision;
}

void Planner::start_operator(graph::Origin origin, std::string name, int repeats) {
  origin_ = std::move(origin);
  name_ = std::move(name);
  repeats_ = repeats;
}

bool Planner::is_pinned(const std::string& name) const {
  if (options_.pinned == nullptr) return false;
  const auto first = options_.pinned->lower_bound({name, {}});
  return first != options_.pinned->end() && first->first.op == name;
}

bool Planner::is_pinned(Aspect aspect) const {
  return options_.pinned != nullptr && options_.pinned->contains({question_name(), aspect});
}

const ProductScales* Planner::calibration() const {
  if (program_.precision != DType::kF8 || !options_.calibration) return nullptr;
  const auto found = options_.calibration->find(name_);
  return found == options_.calibration->end() ? nullptr : &found->second;
}

Source Planner::constant(std::string name, const std::vector<Tensor>& layers, DType dtype) const {
  return {layers[0].shape(), dtype, nullptr,
          std::make_shared<Unplaced>(Unplaced{std::move(name), {layers}})};
}

Source Planner::as_fp8(const Source& constant, const Scales& scales) const {
  Unplaced& plain = *constant.unplaced;
  Constant data = plain.data;
  data.scales = scales;
  // A constant that all layers share is stored again for each, if their scales differ.
  const bool one_scale = std::ranges::count(scales, scales[0]) == std::ssize(scales);
  if (data.layers.size() == 1 && one_scale) data.scales.resize(1);
  data.layers.resize(data.scales.size(), data.layers[0]);
  auto known = std::ranges::find_if(plain.in_fp8, [&](const auto& entry) {
    return entry.first == constant.shape.back() && entry.second->data.scales == data.scales;
  });
  if (known == plain.in_fp8.end()) {
    known = plain.in_fp8.emplace(known, constant.shape.back(),
                                 std::make_shared<Unplaced>(Unplaced{plain.name, data}));
  }
  return {constant.shape, DType::kF8, nullptr, known->second};
}

Source Planner::with_merged_groups(const Source& weights, MergedGroups groups) {
  const Shape& shape = weights.shape;
  auto result =
      std::make_shared<Unplaced>(Unplaced{weights.unplaced->name, weights.unplaced->data});
  result->data.maps.push_back({shape, dense_strides(shape)});
  result->data.groups = groups;
  return {{shape[2], shape[0], shape[1] * groups.merged}, weights.dtype, nullptr, result};
}

Source Planner::stored(ValueId value, Shape shape) const {
  return {std::move(shape), program_.values[value].dtype, view_of(value)};
}

Source Planner::remap(const Source& source, const Strided& map) {
  if (is_identity(map, source.count())) return source.reshaped(map.shape);
  if (!source.is_constant() || element_count(map.shape) > source.count()) {
    return {map.shape, source.dtype, remapped(view(source), map)};
  }
  Unplaced& constant = *source.unplaced;
  auto known = std::ranges::find_if(
      constant.rearranged, [&](const auto& entry) { return entry.first == coalesced(map); });
  if (known == constant.rearranged.end()) {
    auto result = std::make_shared<Unplaced>(Unplaced{constant.name, constant.data});
    result->data.maps.push_back(map);
    known = constant.rearranged.emplace(known, coalesced(map), result);
  }
  return {map.shape, source.dtype, nullptr, known->second};
}

Source Planner::expand(const Source& source, const Shape& shape) {
  return remap(source, broadcast_to(source.shape, shape));
}

Source Planner::slice(const Source& source, int axis, std::int64_t start, std::int64_t end) {
  return remap(source, sliced(source.shape, static_cast<int>(source.shape.size()) + axis, start,
                              end - start));
}

Source Planner::concatenate(std::span<const Source> parts, int axis) {
  if (parts.size() == 1) return parts[0];
  Shape shape = parts[0].shape;
  shape[axis] = 0;
  std::vector<ViewPtr> views;
  std::vector<std::int64_t> widths;
  for (const Source& part : parts) {
    shape[axis] += part.shape[axis];
    views.push_back(view(part));
    widths.push_back(element_count(std::span(part.shape).subspan(axis)));
  }
  return {shape, parts[0].dtype, joined(std::move(views), widths)};
}

ViewPtr Planner::view(const Source& source) {
  if (source.view && source.view->steps < kLongestView) return source.view;
  if (source.view) {
    const ValueId copy = add_value(spread(as_rows(source.shape)), source.dtype);
    pending_.conversions.push_back({copy, source.view});
    flush();
    return view_of(copy);
  }
  Unplaced& unplaced = *source.unplaced;
  if (!unplaced.value) {
    Layout layout = spread(as_rows(source.shape), source.is_constant());
    if (!source.is_constant()) {
      unplaced.value = program_.values.add({unplaced.name, source.dtype, layout});
    } else {
      balancer_.choose_owners(layout, source.dtype, static_cast<int>(unplaced.data.layers.size()));
      add_weight(source, layout, {});
    }
  }
  const ValueId value = readable(*unplaced.value);
  if (value != *unplaced.value) flush();
  return view_of(value);
}

void Planner::add_weight(const Source& constant, Layout layout, std::vector<Weight::Home> homes) {
  Unplaced& unplaced = *constant.unplaced;
  unplaced.value = program_.values.add(
      {unplaced.name, constant.dtype, std::move(layout), Weight{unplaced.data, std::move(homes)}});
}

ValueId Planner::readable(ValueId value) {
  const Value& stored = program_.values[value];
  if (!stored.weight || stored.weight->homes.empty()) return value;
  const ValueId copy =
      program_.values.add({stored.name + " (working copy)", stored.dtype, stored.layout});
  pending_.fetches.push_back({copy, value});
  return copy;
}

const Layout* Planner::current_layout(const Source& source) const {
  const ValueId* value = source.view ? std::get_if<ValueId>(&source.view->step) : nullptr;
  if (source.unplaced && source.unplaced->value) value = &*source.unplaced->value;
  return value ? &program_.values[*value].layout : nullptr;
}

Layout Planner::spread(const Index3& shape, bool is_constant) const {
  const std::int64_t share = is_constant ? kSmallestConstantShare : kSmallestShare;
  const std::int64_t parts = std::clamp<std::int64_t>(element_count(shape) / share, 1, tiles());
  const std::int64_t row_parts = std::min(parts, shape[kRow]);
  return on_first_tiles(Order::kRows,
                        {Cuts{0, shape[kMatrix]}, even_cuts(shape[kRow], row_parts),
                         even_cuts(shape[kColumn], parts / row_parts, kPanelColumns)});
}

ValueId Planner::add_value(const Layout& layout, DType dtype, const char* role) {
  return program_.values.add(
      {role ? fmt::format("{} ({})", origin_.name, role) : origin_.name, dtype, layout});
}

ValueId Planner::place(const Source& source, const Layout& layout) {
  if (source.unplaced && !source.unplaced->value) {
    Unplaced& unplaced = *source.unplaced;
    if (!source.is_constant()) {
      // The host writes each element once; only an exchange can replicate it.
      unplaced.value = program_.values.add(
          {unplaced.name, source.dtype, shared_out(layout, {1, layout.replicas, 1}, {1, 1, 1})});
    } else {
      add_weight(source, layout,
                 balancer_.find_homes(layout, source.dtype,
                                      static_cast<int>(unplaced.data.layers.size())));
    }
  }
  if (const Layout* current = current_layout(source); current && *current == layout) {
    return readable(source.unplaced ? *source.unplaced->value
                                    : std::get<ValueId>(source.view->step));
  }
  const ValueId value = add_value(layout, source.dtype, "operand");
  convert(source, value);
  return value;
}

std::array<ValueId, 2> Planner::place_around_own_shares(const Source& constant,
                                                        const Layout& layout) {
  const Unplaced& unplaced = *constant.unplaced;
  add_weight(constant, layout,
             balancer_.homes_on_owners(layout, constant.dtype,
                                       static_cast<int>(unplaced.data.layers.size())));
  const ValueId rest = readable(unplaced.value.value());
  pending_.fetches.back().skips_own_shares = true;
  return {rest, pending_.fetches.back().from};
}

void Planner::convert(const Source& source, ValueId to) {
  ViewPtr from = contiguous_view(source);
  pending_.conversions.push_back({to, std::move(from)});
}

ViewPtr Planner::contiguous_view(const Source& source) {
  const Source viewed{source.shape, source.dtype, view(source)};
  const auto shape = transposition_of(viewed);
  return shape ? transpose_by_kernel(viewed, *shape) : viewed.view;
}

ViewPtr Planner::transpose_by_kernel(const Source& source, const Index3& shape) {
  const auto [matrices, rows, columns] = shape;
  const std::int64_t matrix_parts = std::min<std::int64_t>(matrices, tiles());
  // The kernel is fastest on blocks 16 wide, so the axis that is contiguous now is cut first.
  const Cuts row_cuts = even_cuts(rows, tiles() / matrix_parts, kPanelColumns);
  const Cuts column_cuts =
      even_cuts(columns, tiles() / matrix_parts / (std::ssize(row_cuts) - 1), kPanelColumns);
  const Layout before =
      on_first_tiles(Order::kRows, {even_cuts(matrices, matrix_parts), column_cuts, row_cuts});
  Layout after{Order::kOutput, {before.cuts[kMatrix], row_cuts, column_cuts}, 1, {}};
  for (int cell = 0; cell < after.cells(); ++cell) {
    const Index3 at = after.position(cell);
    after.owners.push_back(before.owners[before.cell_at({at[kMatrix], at[kColumn], at[kRow]})]);
  }
  const ValueId blocks = add_value(before, source.dtype, "to transpose");
  pending_.conversions.push_back(
      {blocks, remapped(source.view, transposed({matrices, rows, columns}, {0, 2, 1}))});
  const ValueId result = add_value(after, source.dtype, "transposed");

  compute(
      {{.kernel = Kernel::kPack, .dtype = source.dtype, .operands = {kFullOperand, kFullOperand}},
       {result, blocks}});
  return view_of(result);
}

void Planner::compute(Compute compute) {
  flush();
  program_.ops.push_back({std::move(compute), origin_, question_name()});
}

std::int64_t Planner::overload(std::int64_t tiles, std::int64_t bytes) const {
  return std::max<std::int64_t>(balancer_.fullest_of(tiles) + bytes - mean_bytes_ - scratch_bytes_,
                                0);
}

ValueId Planner::keep(const Source& constant, const Layout& layout, bool is_state) {
  const Unplaced& unplaced = *constant.unplaced;
  balancer_.add_load(layout, constant.dtype, static_cast<int>(unplaced.data.layers.size()));
  return program_.values.add(
      {unplaced.name, constant.dtype, layout, Weight{unplaced.data, {}, is_state}});
}

const Resident* Planner::resident() const {
  const auto found = residents_.find(name_);
  const bool is_twin =
      program_.prompt && found != residents_.end() && found->second.layers == repeats_;
  return is_twin ? &found->second : nullptr;
}

void Planner::start_prompt() {
  flush();
  const auto first = static_cast<std::uint32_t>(program_.ops.size());
  program_.prompt = {program_.loops.size(), program_.inputs.size()};
  program_.loops.push_back({first, first});
}

void Planner::flush() {
  if (pending_.conversions.empty() && pending_.fetches.empty()) return;
  program_.ops.push_back({std::exchange(pending_, {}), origin_, question_name()});
}

Program Planner::finish() && {
  flush();
  merge_moves(program_, chooser_);
  fuse_kernels(program_, chooser_);
  constexpr std::int64_t kPartsOfScratch = 16;
  hoist_padding(program_, scratch_bytes_ / kPartsOfScratch);
  program_.decisions = chooser_.take_decisions();
  return std::move(program_);
}

}  // namespace tw::ipu::mid
