#include "targets/cuda/binding.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace tw::gpu {
namespace {

using tiled::View;

constexpr std::int64_t kVectorBytes = 16;

Index extents_of(const View& view) {
  Index extents{{1, 1, 1, 1}};
  for (int axis = 1; axis <= std::min(view.rank(), kAxes); ++axis)
    extents.along[kAxes - axis] = narrow(view.extent(-axis));
  return extents;
}

bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % kVectorBytes == 0;
}

/// Whether its rows can be read four floats at a time.
bool is_vector(const Operand& view, std::int64_t width) {
  return is_aligned(view.data) && width % 4 == 0 && view.strides[kColumnAxis] == 1 &&
         std::all_of(view.strides, view.strides + kColumnAxis, [](Int s) { return s % 4 == 0; });
}

/// Assumed, for a task that does little with each of so many values.
std::int64_t light_cost(std::int64_t values) { return 700 + values / 8; }

}  // namespace

static_assert(kPageTokens == tiled::kPageTokens);

Int narrow(std::int64_t number) {
  invariant(std::in_range<Int>(number), "{} is too large for a kernel", number);
  return static_cast<Int>(number);
}

PageLayout::PageLayout(const std::vector<tiled::CacheShape>& layers, bool is_bf16)
    : groups_(layers) {
  std::vector<std::int64_t> ends(groups_.count());
  for (const auto& [heads, key_size, value_size, window] : layers) {
    require(key_size <= kLargestKey, "cuda takes attention heads of up to {} values, and not {}",
            kLargestKey, key_size);
    std::int64_t& end = ends[groups_.of_layer[first_heads_.size()]];
    first_heads_.push_back({end, narrow(key_size), narrow(value_size), is_bf16});
    end += heads * first_heads_.back().bytes();
    bytes_ = std::max(bytes_, end);
  }
}

CacheHead PageLayout::head(int layer, std::int64_t index) const {
  CacheHead head = first_heads_[layer];
  head.offset += index * head.bytes();
  return head;
}

/// An axis with one entry gets no stride, so that it cannot spoil `is_vector`.
Operand Binder::operand(const View& view) const {
  Operand result{at_.buffers[view.buffer] + view.layout.offset * size_of(plan_.program.dtype(view)),
                 {}};
  for (int axis = 1; axis <= view.rank(); ++axis) {
    if (view.extent(-axis) == 1) continue;
    invariant(axis <= kAxes, "a task has more axes than its kernel");
    result.strides[kAxes - axis] = narrow(view.stride(-axis));
  }
  return result;
}

const float* Binder::floats(const View& view) const {
  return static_cast<const float*>(operand(view).data);
}

const RowPlace* Binder::places_of(const View& cache) const {
  const int layer = plan_.program.buffers[cache.buffer].index;
  return at_.places + at_.pages.groups().of_layer[layer] * at_.rows;
}

CacheHead Binder::head_of(const View& cache) const {
  return at_.pages.head(plan_.program.buffers[cache.buffer].index, cache.layout.offset);
}

/// The view is [1, rows, size], or [1, rows, group, size].
Heads Binder::heads_of(const View& view, const std::vector<tiled::HeadStep>& steps) const {
  Heads heads{};
  heads.view = operand(view.rank() == 3 ? view.permuted({1, 0, 2}) : view);
  for (const tiled::HeadStep& step : steps) {
    match(
        step,
        [&](const tiled::Product::LeftNorm& norm) {
          heads.gain = floats(norm.gain);
          heads.bias = floats(norm.bias);
          heads.epsilon = norm.form.epsilon;
          heads.centred = norm.form.centred;
        },
        [&](const tiled::HeadRotation& rotation) {
          heads.interleaved = rotation.form.interleaved;
          heads.pairs = narrow(rotation.sines.extent(1));
          heads.cosines = operand(rotation.cosines);
          heads.sines = operand(rotation.sines);
        });
  }
  return heads;
}

Expression Binder::expression(const tiled::Expression& from, const Expression& before) const {
  using Argument = Expression::Argument;
  invariant(before.count + from.steps.size() <= Expression::kMostSteps,
            "an expression is too long");
  Expression result = before;
  for (const auto& [function, arguments] : from.steps) {
    Expression::Step& step = result.steps[result.count++];
    step.function = function;
    std::ranges::transform(arguments, step.arguments, [&](const auto& argument) {
      return match(
          argument,
          [](tiled::Expression::SoFar) {
            return Argument{{}, 0, Argument::kSoFar};
          },
          [](float number) {
            return Argument{{}, number, Argument::kNumber};
          },
          [&](const View& view) {
            return Argument{operand(view), 0, Argument::kView};
          });
    });
  }
  return result;
}

Left Binder::left_of(const View& view, const Windows* windows) const {
  Left left{};
  left.view = operand(view);
  left.is_vector = is_vector(left.view, view.extent(-1));
  if (windows == nullptr) return left;
  const Windows& from = *windows;
  for (int i = 0; i < Windows::kAxes; ++i) {
    left.windows.axes[i] = {narrow(from.image[i]),     narrow(from.result[i]),
                            narrow(from.kernel[i]),    narrow(from.strides[i]),
                            narrow(from.dilations[i]), narrow(from.pads[i])};
  }
  left.windows.first_row = narrow(from.first_row);
  left.windows.first_pixel = narrow(from.first_pixel);
  left.windows.channels = narrow(view.extent(-1));
  return left;
}

Left Binder::left_of(const tiled::Product& op, const Windows* windows) const {
  Left left = left_of(op.left, windows != nullptr && !windows->is_plain() ? windows : nullptr);
  if (op.merged_group != 0) {
    left.parts = {at_.places, narrow(op.left.extent(2)), narrow(op.merged_group),
                  narrow(op.left.extent(3) / op.merged_group - 2)};
  }
  if (!op.norm) return left;
  invariant(op.left.extent(0) <= kFewRows, "too many rows to normalise");
  left.gain = floats(op.norm->gain);
  left.bias = floats(op.norm->bias);
  left.epsilon = op.norm->form.epsilon;
  left.centred = op.norm->form.centred;
  left.is_vector = left.is_vector && is_aligned(left.gain) && is_aligned(left.bias);
  return left;
}

Call Binder::plain_product(const tiled::Product& op, const Windows* windows,
                           const View& out) const {
  using Product = tiled::Product;
  const Operand right = match(
      op.right, [&](const View& view) { return operand(view); },
      [&](const Product::Columns& own) {
        const MatrixAt& matrix = at_.matrices[own.weight];
        return Operand{matrix.data + own.first * sizeof(float), {0, 0, narrow(matrix.columns), 1}};
      });
  const PlainProduct arguments{
      left_of(op, windows), right, operand(out),    extents_of(out),
      narrow(op.inner),     false, Reduction::kSum, expression(op.epilogue)};
  return {Kernel::kPlainProduct, arguments, light_cost(out.count() * op.inner),
          used_bytes(arguments, arguments.epilogue)};
}

Call Binder::pool(const tiled::Pool& op, const View& out) const {
  const PlainProduct arguments{left_of(op.image, &op.windows),
                               op.weights ? operand(*op.weights) : Operand{},
                               operand(out),
                               extents_of(out),
                               narrow(op.windows.taps()),
                               true,
                               op.reduction,
                               expression(op.epilogue)};
  return {Kernel::kPlainProduct, arguments, light_cost(out.count() * op.windows.taps()),
          used_bytes(arguments, arguments.epilogue)};
}

Call Binder::attention(const tiled::Attention& op, const View& out) const {
  const std::int64_t keys = op.key.extent(-2);
  // A window that reaches past every key is none, which also keeps the kernel's sums small.
  const auto reach = [&](std::int64_t side) {
    return side > keys + std::abs(op.form.past) + out.extent(-2) ? -1 : narrow(side);
  };
  Attention arguments{operand(op.query),
                      operand(op.key),
                      operand(op.value),
                      operand(out),
                      op.mask ? operand(*op.mask) : Operand{},
                      op.keep ? operand(*op.keep) : Operand{},
                      extents_of(out),
                      narrow(keys),
                      narrow(op.key.extent(-1)),
                      narrow(op.form.past),
                      reach(op.form.before),
                      reach(op.form.after),
                      op.form.scale,
                      op.form.guarded,
                      op.form.zeros_if_hidden,
                      plan_.rounds_to_bytes,
                      false};
  arguments.is_vector = is_vector(arguments.query, arguments.size) &&
                        is_vector(arguments.key, arguments.size) &&
                        is_vector(arguments.value, out.extent(-1));
  return {Kernel::kAttention, arguments,
          light_cost((op.key.count() + op.value.count()) * ceil_div(out.extent(-2), kQueryTile))};
}

Call Binder::paged_attention(const tiled::PagedAttention& op, const View& out,
                             bool may_skip_gate) const {
  constexpr std::int64_t kCost = 2000;  // Lengths are known only in a run.
  const auto fresh = [&](std::size_t i) {
    return op.fresh.empty() ? Heads{} : heads_of(op.fresh[i].x, op.fresh[i].steps);
  };
  PagedAttention arguments{
      .query = heads_of(op.query, op.query_steps),
      .key = fresh(0),
      .value = fresh(1),
      .out = operand(out),
      .places = places_of(op.cache),
      .first_keys =
          op.first_keys ? static_cast<std::int64_t*>(operand(*op.first_keys).data) : nullptr,
      .head = head_of(op.cache),
      .first_row = narrow(op.first_row),
      .rows = narrow(out.extent(1)),
      .group = narrow(op.query.extent(2)),
      .scale = op.form.scale,
      .soft_cap = op.form.soft_cap,
      .part = op.parts ? narrow(op.parts->first) : 0,
      .parts = op.parts ? narrow(op.parts->count) : 1,
      .computes_first_keys =
          op.first_keys && plan_.program.buffers[op.first_keys->buffer].is_written(),
      .may_skip_gate = may_skip_gate};
  return {Kernel::kPagedAttention, arguments, kCost};
}

Call Binder::along_rows(AlongRows::Kind kind, const View& x, const View& out,
                        const tiled::Norm* norm) const {
  AlongRows arguments{operand(x), operand(out), extents_of(x), nullptr, nullptr, 0, kind, false};
  if (norm != nullptr) {
    arguments.gain = floats(norm->gain);
    arguments.bias = floats(norm->bias);
    arguments.epsilon = norm->form.epsilon;
    arguments.is_vector_norm = x.count() == x.extent(-1) * arguments.extents.along[kRowAxis] &&
                               is_vector(arguments.x, x.extent(-1)) &&
                               is_vector(arguments.out, x.extent(-1)) &&
                               is_aligned(arguments.gain) && is_aligned(arguments.bias);
  }
  return {Kernel::kAlongRows, arguments, light_cost(x.count())};
}

Call Binder::lookup(const tiled::Gather& op, const View& out) const {
  const tiled::Program& program = plan_.program;
  const auto start = [&](const View& view) {
    return at_.buffers[view.buffer] + view.layout.offset * size_of(program.dtype(view));
  };
  const std::span<const std::int64_t> shape = op.data.shape();
  const Lookup arguments{start(op.data),
                         start(op.indices),
                         start(out),
                         narrow(element_count(shape.first(op.form.axis))),
                         narrow(shape[op.form.axis]),
                         narrow(element_count(shape.subspan(op.form.axis + 1))),
                         narrow(op.indices.count()),
                         narrow(op.indices.reshaped({op.indices.count()}).value().stride(0)),
                         program.dtype(op.data),
                         program.dtype(op.indices),
                         program.dtype(out)};
  return {Kernel::kLookup, arguments, light_cost(out.count())};
}

Call Binder::bind(const tiled::Task& task, bool may_skip_gate) const {
  const tiled::Program& program = plan_.program;
  const tiled::Tile tile = part_of(program.operators[task.op].whole, task.box);
  const View& out = tile.out;
  const std::int64_t light = light_cost(out.count());
  const auto product = [&](const tiled::Product& op, const Windows* windows) {
    return is_packed(op) ? packed_product(op, windows, out) : plain_product(op, windows, out);
  };
  return match(
      tile.work, [&](const tiled::Product& op) { return product(op, nullptr); },
      [&](const tiled::Convolution& op) { return product(op.product, &op.windows); },
      [&](const tiled::Pool& op) { return pool(op, out); },
      [&](const tiled::Attention& op) { return attention(op, out); },
      [&](const tiled::PagedAttention& op) { return paged_attention(op, out, may_skip_gate); },
      [&](const tiled::MergeParts& op) {
        const AttentionParts parts{at_.places + (task.box.size() > 1 ? task.box[1].first : 0),
                                   narrow(op.parts.extent(2)), narrow(out.extent(2)),
                                   narrow(out.extent(3))};
        return Call(Kernel::kMergeParts, MergeParts{operand(op.parts), parts, operand(out)},
                    light_cost(op.parts.count()));
      },
      [&](const tiled::Append& op) {
        return Call(Kernel::kAppend,
                    Append{operand(op.key), operand(op.value), places_of(out), head_of(out),
                           narrow(op.key.extent(1))},
                    light_cost(op.key.count() + op.value.count()));
      },
      [&](const tiled::Norm& op) {
        return along_rows(op.form.centred ? AlongRows::kLayerNorm : AlongRows::kRmsNorm, op.x, out,
                          &op);
      },
      [&](const tiled::Softmax& op) { return along_rows(AlongRows::kSoftmax, op.x, out); },
      [&](const tiled::Reduce& op) {
        return along_rows(op.reduction == Reduction::kMax    ? AlongRows::kMax
                          : op.reduction == Reduction::kMean ? AlongRows::kMean
                                                             : AlongRows::kSum,
                          op.x, out);
      },
      [&](const tiled::Rotation& op) {
        return Call(Kernel::kRotation,
                    Rotation{operand(op.x), operand(op.cosines), operand(op.sines), operand(out),
                             extents_of(out), narrow(op.sines.extent(-1)), op.form.interleaved},
                    light);
      },
      [&](const tiled::Pointwise& op) {
        const Pointwise arguments{operand(out), extents_of(out), expression(op.expression)};
        return Call(Kernel::kPointwise, arguments, light,
                    used_bytes(arguments, arguments.expression));
      },
      [&](const tiled::Copy& op) {
        return Call(Kernel::kCopy,
                    Copy{operand(op.from), operand(out), extents_of(out), program.dtype(op.from),
                         program.dtype(out)},
                    light);
      },
      [&](const tiled::Gather& op) { return lookup(op, out); },
      [&](const OneOf<tiled::PackedAttention, tiled::Interpret, tiled::Extremes, tiled::Resample,
                      tiled::Recurrence, tiled::RunningSum, tiled::Sort, tiled::Scatter,
                      tiled::Route, tiled::GroupRows, tiled::ExpertProduct, tiled::MixExperts,
                      tiled::CausalConv, tiled::LinearAttention> auto&) -> Call {
        throw InternalError(fmt::format("cuda has no kernel for {}", kernel_name(tile.work)));
      });
}

}  // namespace tw::gpu
