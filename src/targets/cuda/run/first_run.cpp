#include "targets/cuda/run/first_run.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "reference/interpreter.h"
#include "support/agreement.h"
#include "support/error.h"
#include "tiled/host_pages.h"

namespace tw::gpu {
namespace {

using tiled::View;

constexpr double kCosine = 0.9999;
/// Of the size of its terms, what a float32 sum may be off by, though they cancel to nearly
/// nothing.
constexpr double kSumNoise = 0x1p-18;

double largest_magnitude(const Tensor& x) {
  float largest = 0;
  for (const float value : x.span<float>()) largest = std::max(largest, std::fabs(value));
  return largest;
}

/// Of the multiplications in a product with weights, about so many are checked.
constexpr std::int64_t kCheckedTerms = 1 << 22;

/// To the digits of a 16-bit float, at any size, with ties to even.
Tensor with_digits_of(const Tensor& x, Packing packing) {
  if (packing == Packing::kF32) return x;
  const int dropped = packing == Packing::kBF16 ? 16 : 13;
  Tensor rounded = x.part(0, x.count()).reshaped(x.shape());
  for (float& value : rounded.mutable_span<float>()) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t nudged = bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
    value = std::isnan(value) ? value : std::bit_cast<float>(nudged >> dropped << dropped);
  }
  return rounded;
}

Tensor within(const Tensor& x, const tiled::Box& box) {
  return read_strided(x, View{{}, tiled::dense(x.shape())}.within(box).layout);
}

/// Evenly spread, with the first and the last, since the last has the ragged edges.
std::vector<tiled::Box> sample_of_tasks(const tiled::Program& program, tiled::OperatorId op,
                                        std::int64_t terms) {
  const std::span tasks(std::ranges::lower_bound(program.tasks, op, {}, &tiled::Task::op),
                        std::ranges::upper_bound(program.tasks, op, {}, &tiled::Task::op));
  const std::int64_t last = std::ssize(tasks) - 1;
  const std::int64_t gaps = std::max<std::int64_t>(last * kCheckedTerms / terms, 1);
  if (gaps >= last) return {tiled::Box()};
  std::vector<tiled::Box> boxes;
  for (std::int64_t i = 0; i <= gaps; ++i) boxes.push_back(tasks[i * last / gaps].box);
  return boxes;
}

class OperatorCheck {
 public:
  OperatorCheck(const tiled::Program& program, tiled::OperatorId op, const Evidence& evidence)
      : program_(program),
        id_(op),
        op_(program.operators[op]),
        evidence_(evidence),
        mirror_(evidence.mirror),
        rows_(evidence.rows) {}

  void run() {
    const tiled::Work& work = op_.whole.work;
    const View& out = op_.whole.out;
    if (const auto* append = std::get_if<tiled::Append>(&work))
      return check_append(out, {mirror_.read(append->key), mirror_.read(append->value)});
    if (const auto* paged = std::get_if<tiled::PagedAttention>(&work)) return check_paged(*paged);
    if (tiled::columns_of(work) != nullptr) return check_product();
    const Tensor wanted = mirror_.evaluate(op_);
    if (const auto* reduce = std::get_if<tiled::Reduce>(&work))
      note_sum(largest_magnitude(mirror_.read(reduce->x)), reduce->x.extent(-1));
    const auto* product = product_in(work);
    if (const View* right = product ? std::get_if<View>(&product->right) : nullptr) {
      note_sum(
          largest_magnitude(mirror_.read(product->left)) * largest_magnitude(mirror_.read(*right)),
          product->inner);
    }
    require_close(mirror_.read(out), wanted.cast(program_.dtype(out)).reshaped(out.shape()));
  }

 private:
  void note_sum(double largest_term, std::int64_t terms) {
    noise_ = std::max(noise_, kSumNoise * largest_term * std::sqrt(static_cast<double>(terms)));
  }

  void require_close(const Tensor& found, const Tensor& wanted) const {
    const Agreement agreement = compare(found, wanted);
    const auto shortfall = agreement.shortfall(kCosine);
    if (shortfall && (agreement.mismatch || !(agreement.max_abs_error <= noise_))) {
      distrust(fmt::format("{} of {} {}", kernel_name(op_.whole.work), to_string(op_.origin),
                           *shortfall));
    }
  }

  /// As one result, so that a task whose values are all tiny is held to the size of the others'.
  void check_product() {
    const View& out = op_.whole.out;
    const auto by_weight = [&](const Tensor& rows, const tiled::Product::Columns& first,
                               std::int64_t columns) { return multiply(rows, first, columns); };
    std::vector<Tensor> found;
    std::vector<Tensor> wanted;
    const std::int64_t terms = out.count() * product_in(op_.whole.work)->inner;
    const std::vector<tiled::Box> boxes =
        sample_of_tasks(program_, id_, std::max<std::int64_t>(terms, 1));
    for (const tiled::Box& box : boxes) {
      const Shape shape = boxes.size() == 1 ? out.shape() : Shape{out.within(box).count()};
      found.push_back(mirror_.read(out.within(box)).reshaped(shape));
      wanted.push_back(mirror_.evaluate(op_, box, by_weight).reshaped(shape));
    }
    require_close(reference::evaluate(graph::Concat{0}, found),
                  reference::evaluate(graph::Concat{0}, wanted));
  }

  /// The normalised rows, rounded where the kernel rounds them. Terms may cancel, and any other
  /// rounding would then look like a fault.
  Tensor as_rounded(const Tensor& rows, Packing packing) const {
    const tiled::Product& op = *product_in(op_.whole.work);
    if (!op.norm || !evidence_.binder.defers_norm(op)) return with_digits_of(rows, packing);
    const auto apply = [](Function function, const std::vector<Tensor>& operands) {
      return reference::evaluate(graph::Pointwise{function}, operands);
    };
    const Tensor x = mirror_.read(op.left);
    const Tensor variance = apply(
        Function::kAdd,
        {reference::evaluate(graph::Reduce{Reduction::kMean}, {{apply(Function::kMul, {x, x})}}),
         Tensor::filled({DType::kF32, {}}, op.norm->form.epsilon)});
    const Tensor gained = apply(Function::kMul, {x, mirror_.read(op.norm->gain)});
    return apply(Function::kDiv,
                 {with_digits_of(gained, packing), apply(Function::kSqrt, {variance})});
  }

  Tensor multiply(const Tensor& rows, const tiled::Product::Columns& first, std::int64_t columns) {
    const std::int64_t inner = rows.shape().back();
    const Packing packing = evidence_.locations.matrices[first.weight].packing;
    const Weights& weights = evidence_.weights;
    const Tensor left = as_rounded(rows, packing);
    const Tensor right =
        with_digits_of(values_of(source_of(program_, first.weight, inner, weights.source()),
                                 weights.quantizer(), first.first, columns),
                       packing);
    note_sum(largest_magnitude(left) * largest_magnitude(right), inner);
    return reference::evaluate(graph::MatMul{}, {{left, right}});
  }

  /// Calls `visit(head, rows, keys and values)` for each head, and each run of one sequence's rows.
  template <class Visit>
  void for_each_run(const View& cache, Visit visit) const {
    const std::span<const tiled::Place> places = rows_.places;
    for (std::int64_t first = 0, end = 0; first < std::ssize(places); first = end) {
      std::int64_t length = 0;
      for (; end < std::ssize(places) && places[end].sequence == places[first].sequence; ++end)
        length = std::max(length, places[end].position + 1);
      for (std::int64_t head = 0; head < cache.extent(0); ++head) {
        const int layer = program_.buffers[cache.buffer].index;
        const CacheHead at = rows_.cache->layout().head(layer, head);
        visit(at, tiled::Box{{head, 1}, {first, end - first}},
              rows_.cache->read(layer, at, places[first].sequence, length));
      }
    }
  }

  /// `fresh` has the keys and the values, [heads, rows, size].
  void check_append(const View& cache, const std::array<Tensor, 2>& fresh) const {
    for_each_run(cache, [&](const CacheHead& head, const tiled::Box& box,
                            const std::array<Tensor, 2>& held) {
      Shape positions;
      for (const tiled::Place& place : rows_.places.subspan(box[1].first, box[1].count))
        positions.push_back(place.position);
      const Tensor indices = Tensor::from({DType::kI64, {box[1].count}}, positions);
      for (const int i : {0, 1}) {
        require_close(reference::evaluate(graph::Gather{graph::Gather::Form::kSlices, 0},
                                          {{held[i], indices}}),
                      within(fresh[i], box)
                          .cast(head.is_bf16 ? DType::kBF16 : DType::kF16)
                          .cast(DType::kF32));
      }
    });
  }

  void check_paged(const tiled::PagedAttention& op) const {
    const auto read = [&](const View& view) { return mirror_.read(view); };
    const auto fresh = [&](int i) { return read_heads(read, op.fresh[i].x, op.fresh[i].steps); };
    if (!op.fresh.empty()) check_append(op.cache, {fresh(0), fresh(1)});
    const Tensor queries = read_heads(read, op.query, op.query_steps);
    const auto firsts =
        op.first_keys ? mirror_.read(*op.first_keys).to_shape() : Shape(rows_.places.size());
    for_each_run(op.cache, [&](const CacheHead& /*head*/, const tiled::Box& box,
                               const std::array<Tensor, 2>& held) {
      const auto [first, count] = box[1];
      const std::int64_t length = held[0].shape()[0];
      Tensor mask = Tensor::filled({DType::kF32, {1, count, 1, length}}, -INFINITY);
      for (std::int64_t row = 0; row < count; ++row) {
        const auto own = mask.mutable_span<float>().begin() + row * length;
        std::fill(own + firsts[first + row], own + rows_.places[first + row].position + 1, 0.0F);
      }
      // As one matrix of queries, so that the keys are not repeated for each row.
      const std::int64_t group = op.query.extent(2);
      const std::array operands{
          within(queries, box).reshaped({count * group, op.query.extent(3)}),
          read_strided(held[0], transposed(held[0].shape(), {1, 0})), held[1],
          read_strided(mask, broadcast_to(mask.shape(), {1, count, group, length}))
              .reshaped({count * group, length})};
      const graph::Attention form{.scale = op.form.scale, .soft_cap = op.form.soft_cap};
      Tensor found = mirror_.read(op_.whole.out.within(box));
      if (op.parts) found = tiled::merge_parts(found, {1, count, group, held[1].shape()[1]});
      require_close(found, reference::evaluate(form, operands));
    });
  }

  const tiled::Program& program_;
  tiled::OperatorId id_;
  const tiled::Operator& op_;
  const Evidence& evidence_;
  Mirror& mirror_;
  const Rows& rows_;
  double noise_ = 0;  // An error this small passes in any case.
};

}  // namespace

void check_operator(const tiled::Program& program, tiled::OperatorId op, const Evidence& evidence) {
  OperatorCheck(program, op, evidence).run();
}

void distrust(const std::string& what) {
  fail(
      "the cuda target failed the check of its first run, so it gives no result: {}\n  help: use "
      "the cpu target, and please report this",
      what);
}

}  // namespace tw::gpu
