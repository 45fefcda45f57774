#include "targets/cuda/run/first_run.h"

#include <algorithm>
#include <cmath>

#include "reference/interpreter.h"
#include "support/agreement.h"
#include "support/error.h"
#include "tiled/host_executor.h"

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

/// To the digits of a 16-bit float, at any size.
Tensor with_digits_of(const Tensor& x, Packing packing) {
  if (packing == Packing::kF32) return x;
  const int digits = packing == Packing::kBF16 ? 8 : 11;
  std::vector<float> values = x.to<float>();
  for (float& value : values) {
    int power = 0;
    const float fraction = std::frexp(value, &power);
    value = std::ldexp(std::nearbyint(std::ldexp(fraction, digits)), power - digits);
  }
  return Tensor::from(x.type(), values);
}

class OperatorCheck {
 public:
  OperatorCheck(const tiled::Program& program, const tiled::Operator& op, Mirror& mirror,
                const Rows& rows)
      : program_(program), op_(op), mirror_(mirror), rows_(rows) {}

  void run(const Weights& weights) {
    const tiled::Work& work = op_.whole.work;
    if (const auto* append = std::get_if<tiled::Append>(&work)) return check_append(*append);
    if (const auto* paged = std::get_if<tiled::PagedAttention>(&work)) return check_paged(*paged);
    const View& out = op_.whole.out;
    const Tensor wanted = mirror_.evaluate(
        op_, [&](const Tensor& rows, const tiled::Product::Columns&, std::int64_t /*columns*/) {
          return multiply(rows, weights.matrix_of(program_, op_));
        });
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

  /// Some columns at a time, since the interpreter holds its operands in float64.
  Tensor multiply(const Tensor& rows, const PackedMatrix& matrix) {
    constexpr std::int64_t kMostWeights = 1 << 22;
    const Tensor left = with_digits_of(rows, matrix.packing());
    const std::int64_t inner = rows.shape().back();
    const std::int64_t width = std::max<std::int64_t>(kMostWeights / inner, kStripColumns);
    std::vector<Tensor> parts;
    for (std::int64_t first = 0; first < matrix.columns(); first += width) {
      const Tensor right = matrix.values(first, std::min(width, matrix.columns() - first));
      note_sum(largest_magnitude(left) * largest_magnitude(right), inner);
      parts.push_back(
          reference::evaluate(graph::MatMul{}, {{left, with_digits_of(right, matrix.packing())}}));
    }
    return reference::evaluate(graph::Concat{1}, parts);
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

  void check_append(const tiled::Append& op) const {
    for_each_run(op_.whole.out, [&](const CacheHead& head, const tiled::Box& box,
                                    const std::array<Tensor, 2>& held) {
      Shape positions;
      for (const tiled::Place& place : rows_.places.subspan(box[1].first, box[1].count))
        positions.push_back(place.position);
      const Tensor indices = Tensor::from({DType::kI64, {box[1].count}}, positions);
      for (const int i : {0, 1}) {
        require_close(reference::evaluate(graph::Gather{graph::Gather::Form::kSlices, 0},
                                          {{held[i], indices}}),
                      mirror_.read((i == 0 ? op.key : op.value).within(box))
                          .cast(head.is_bf16 ? DType::kBF16 : DType::kF16)
                          .cast(DType::kF32));
      }
    });
  }

  void check_paged(const tiled::PagedAttention& op) const {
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
          mirror_.read(op.query.within(box)).reshaped({count * group, op.query.extent(3)}),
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
  const tiled::Operator& op_;
  Mirror& mirror_;
  const Rows& rows_;
  double noise_ = 0;  // An error this small passes in any case.
};

}  // namespace

void check_operator(const tiled::Program& program, const tiled::Operator& op, Mirror& mirror,
                    const Weights& weights, const Rows& rows) {
  OperatorCheck(program, op, mirror, rows).run(weights);
}

void distrust(const std::string& what) {
  fail(
      "the cuda target failed the check of its first run, so it gives no result: {}\n  help: use "
      "the cpu target, and please report this",
      what);
}

}  // namespace tw::gpu
