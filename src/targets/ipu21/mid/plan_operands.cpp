#include "targets/ipu21/mid/plan_operands.h"

#include <algorithm>
#include <array>

#include "targets/ipu21/mid/traffic.h"

namespace tw::ipu::mid {
namespace {

using Cast = Route::Cast;

/// One operand on its way. Each step does nothing unless the route has it.
class Journey {
 public:
  Journey(Planner& planner, OperandRequest request, Aspect side)
      : planner_(planner),
        source_(std::move(request.source)),
        layout_(std::move(request.layout)),
        scales_(std::move(request.scales)),
        cell_{planner.machine(), layout_.format(0, scales_.empty() ? source_.dtype : DType::kF8),
              layout_.replicas, request.paired,
              // The pack kernel leaves a transpose in panels.
              request.from_panels || transposition_of(source_)} {
    if (!source_.is_constant()) {
      choose_route(side);
    } else if (!scales_.empty()) {
      source_ = planner_.as_fp8(source_, scales_);
    }
    if (request.stays) source_ = planner_.stored(planner_.keep(source_, layout_), source_.shape);
    keeps_share_ = request.may_keep_share && can_keep_share() && chooses_to_keep_share();
  }

  std::optional<ValueId> own_shares() const { return own_shares_; }

  void cast_at_producer() {
    if (!route_.casts_at_producer()) return;
    const ValueId stored = values_read(*source_.view)[0];
    if (route_.cast == Cast::kPartAtProducer) {
      const ValueId part = planner_.add_value(used_part(planner_.program().values[stored]).value(),
                                              DType::kF8, "in FP8");
      Compute work = cast_work(Kernel::kCast, part, stored);
      work.first_column = first_remap(*source_.view)->offset;
      planner_.compute(std::move(work));
      source_ = {source_.shape, DType::kF8, after_first_remap(source_.view, part)};
      return;
    }
    const ValueId result = cast(stored, cell_.from_panels ? Order::kPanels : Order::kRows);
    source_ = {source_.shape, DType::kF8, with_value(source_.view, result)};
  }

  void transpose() {
    if (!source_.unplaced) source_.view = planner_.contiguous_view(source_);
  }

  void gather_on_relays() {
    if (!route_.relay) return;
    Layout shares = shared_out(layout_, cell_.shares(route_), cell_.units());
    if (route_.cast == Cast::kOnRelay || route_.cast == Cast::kAfterReplication)
      shares.order = cell_.order_before_cast();
    source_ = planner_.stored(planner_.place(source_, shares), source_.shape);
  }

  void cast_on_relays() {
    if (route_.cast != Cast::kOnRelay) return;
    source_ =
        planner_.stored(cast(std::get<ValueId>(source_.view->step), layout_.order), source_.shape);
  }

  void replicate() {
    if (keeps_share_) {
      const auto [rest, shares] = planner_.place_around_own_shares(source_, layout_);
      arrived_ = rest;
      own_shares_ = shares;
      return;
    }
    Layout layout = layout_;
    if (route_.cast == Cast::kAfterReplication) layout.order = cell_.order_before_cast();
    arrived_ = planner_.place(source_, layout);
  }

  ValueId finish() {
    return route_.cast == Cast::kAfterReplication ? cast(arrived_, layout_.order) : arrived_;
  }

 private:
  /// Only where two tiles swap halves. Among more, each share would be a multicast, during which
  /// its sender can hear no other, so the phase would be no shorter.
  bool can_keep_share() const {
    if (!source_.is_constant() || source_.unplaced->value || layout_.shape()[kMatrix] > 1 ||
        layout_.replicas != 2)
      return false;
    for (int cell = 0; cell < layout_.cells(); ++cell) {
      if (layout_.format(cell, source_.dtype).bytes() < 2 * std::int64_t{kWeightPanelBytes})
        return false;
    }
    return true;
  }

  bool chooses_to_keep_share() {
    const Option no{false, cell_.estimate_as_constant()};
    const Option yes{true, gather_cycles(round_up(cell_.format.bytes() / 2, kWeightPanelBytes), 1) +
                               cycles_on(planner_.machine(), Family::kGemm, {cycles::kGemmLaunch})};
    // The shares lie only on the product's tiles, which may be too few to hold them.
    const std::int64_t tiles = std::ssize(layout_.owners);
    const bool is_even = 8 * tiles >= 7 * std::int64_t{planner_.tiles()};
    return std::get<bool>(
        planner_.choose(Aspect::kOwnShare, is_even ? cheapest({no, yes}) : std::vector{no, yes}));
  }

  /// The one value that the source is a view of, if its FP8 copy could be moved in whole words.
  const Value* castable_producer() const {
    if (scales_.empty() || !source_.view || values_read(*source_.view).size() != 1) return nullptr;
    const Value& value = planner_.program().values[values_read(*source_.view)[0]];
    const Cuts& cuts = value.layout.cuts[kColumn];
    if (cell_.from_panels) {
      const auto whole_panels = [](std::int64_t n) { return n % kPanelBytes == 0; };
      const bool suits = value.layout.order == Order::kOutput && value.layout.replicas == 1 &&
                         cuts.back() == source_.shape.back() &&
                         keeps_groups(*source_.view, cuts.back()) &&
                         std::all_of(cuts.begin(), cuts.end() - 1, whole_panels);
      return suits ? &value : nullptr;
    }
    const auto whole_words = [](std::int64_t n) { return n % kWordBytes == 0; };
    const bool same_rows = source_.view->operands.empty() && cuts.back() == source_.shape.back();
    const bool aligned =
        same_rows || (whole_words(cuts.back()) && whole_words(source_.shape.back()) &&
                      keeps_groups(*source_.view, kWordBytes));
    return aligned && value.layout.order == Order::kRows && value.layout.replicas == 1 &&
                   std::all_of(cuts.begin(), cuts.end() - 1, whole_words)
               ? &value
               : nullptr;
  }

  /// Where the source is some of the producer's columns, as keys are of a merged projection.
  std::optional<Layout> used_part(const Value& producer) const {
    constexpr std::int64_t kMostRowCalls = 4;
    const Strided* slice = first_remap(*source_.view);
    const auto [matrices, rows, columns] = producer.layout.shape();
    if (slice == nullptr || cell_.from_panels || matrices != 1 ||
        producer.layout.extent(0)[kRow] > kMostRowCalls || slice->strides != Shape{columns, 1} ||
        slice->shape[0] != rows || slice->offset + slice->shape[1] > columns)
      return {};
    return some_columns(producer.layout, slice->offset, slice->offset + slice->shape[1]);
  }

  Cycles cycles_to_cast(const Value& producer, Cast where) const {
    if (where == Cast::kAtProducer)
      return cast_cycles(planner_.machine(), producer.layout.format(0, DType::kF8),
                         cell_.from_panels);
    const Layout part = used_part(producer).value();
    Cycles longest = 0;
    for (int cell = 0; cell < part.grid()[kColumn]; ++cell) {
      const auto [one, rows, columns] = part.extent(cell);
      longest = std::max(longest, rows * cast_cycles(planner_.machine(),
                                                     {DType::kF8, Order::kRows, {1, 1, columns}}));
    }
    return longest;
  }

  void choose_route(Aspect side) {
    const bool written_by_host = source_.unplaced && !source_.unplaced->value;
    std::vector<Route> routes = general_routes(cell_.format.dtype);
    const Value* producer = castable_producer();
    if (producer)
      routes.insert(routes.end(), {{false, Cast::kAtProducer}, {true, Cast::kAtProducer}});
    if (producer && used_part(*producer))
      routes.insert(routes.end(), {{false, Cast::kPartAtProducer}, {true, Cast::kPartAtProducer}});
    std::vector<Option> options;
    for (const Route route : routes) {
      options.push_back({route, cell_.estimate(route, written_by_host)});
      if (route.casts_at_producer())
        options.back().estimate += cycles_to_cast(*producer, route.cast);
    }
    route_ = std::get<Route>(planner_.choose(side, cheapest(options)));
  }

  ValueId cast(ValueId rows, Order order) {
    Layout layout = planner_.program().values[rows].layout;
    const bool in_panels = std::exchange(layout.order, order) == Order::kOutput;
    const ValueId result = planner_.add_value(layout, DType::kF8, "in FP8");
    Compute work =
        cast_work(order == Order::kRows ? Kernel::kCast : Kernel::kCastToPanels, result, rows);
    work.call.in_panels = in_panels;
    planner_.compute(std::move(work));
    return result;
  }

  Compute cast_work(Kernel kernel, ValueId result, ValueId x) const {
    return {
        .call = {.kernel = kernel, .dtype = DType::kF16, .operands = {kFullOperand, kFullOperand}},
        .values = {result, x},
        .scales = scales_};
  }

  Planner& planner_;
  Source source_;
  Layout layout_;
  Scales scales_;
  OperandCell cell_;
  Route route_;
  bool keeps_share_ = false;
  ValueId arrived_{};
  std::optional<ValueId> own_shares_;
};

}  // namespace

Operands plan_operands(Planner& planner, OperandRequest left, OperandRequest right) {
  std::array both{Journey(planner, std::move(left), Aspect::kLeft),
                  Journey(planner, std::move(right), Aspect::kRight)};
  for (const auto step :
       {&Journey::cast_at_producer, &Journey::transpose, &Journey::gather_on_relays,
        &Journey::cast_on_relays, &Journey::replicate}) {
    for (Journey& journey : both) (journey.*step)();
    planner.flush();
  }
  return {both[0].finish(), both[1].finish(), both[1].own_shares()};
}

}  // namespace tw::ipu::mid
