#include "targets/cpu/bound_program.h"

#include "graph/indexing.h"
#include "reference/interpreter.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "support/parallel.h"
#include "targets/cpu/kernels/processor.h"
#include "targets/cpu/kernels/reading.h"
#include "targets/cpu/packed_attention.h"

namespace tw::cpu {
namespace {

using tiled::Buffer;
using tiled::BufferId;
using tiled::Frame;

kernels::Matrix matrix_if(const Frame& frame, const std::optional<tiled::View>& stack,
                          std::int64_t index) {
  return stack ? matrix_of(frame, *stack, index) : kernels::Matrix{};
}

kernels::Extent extent_of(const tiled::View& view) {
  return {DType::kF32, view.extent(-2), view.extent(-1)};
}

/// A tile of a dense result has either whole rows or only one.
kernels::Output results_of(const Frame& frame, const tiled::View& out, std::int64_t index) {
  return {reinterpret_cast<std::byte*>(matrix_of<float>(frame, out, index).data),
          out.extent(-1) * std::int64_t{sizeof(float)}};
}

// Each of these makes one matrix of a tile.

void attend_head(const Frame& frame, const tiled::Attention& op, const tiled::View& out,
                 std::int64_t i, bool in_pairs) {
  kernels::attend({.queries = out.extent(-2),
                   .keys = op.key.extent(-2),
                   .size = op.key.extent(-1),
                   .value_size = out.extent(-1),
                   .scale = op.form.scale,
                   .guarded = op.form.guarded,
                   .zeros_if_hidden = op.form.zeros_if_hidden,
                   .in_pairs = in_pairs,
                   .window = {op.form.past, op.form.before, op.form.after},
                   .query = matrix_of(frame, op.query, i),
                   .key = matrix_of(frame, op.key, i),
                   .value = matrix_of(frame, op.value, i),
                   .mask = matrix_if(frame, op.mask, i),
                   .keep = matrix_if(frame, op.keep, i),
                   .out = matrix_of<float>(frame, out, i)});
}

void run_matrix(const Frame& frame, const tiled::Norm& op, const tiled::View& out, std::int64_t i) {
  kernels::normalize_rows({out.extent(-2), out.extent(-1), op.form.epsilon,
                           matrix_of(frame, op.x, i), frame.first_of(op.gain),
                           frame.first_of(op.bias), matrix_of<float>(frame, out, i),
                           op.form.centred});
}

void run_matrix(const Frame& frame, const tiled::Rotation& op, const tiled::View& out,
                std::int64_t i) {
  kernels::rotate_rows({out.extent(-2), out.extent(-1), op.sines.extent(-1), op.form.interleaved,
                        matrix_of(frame, op.x, i), matrix_of(frame, op.cosines, i),
                        matrix_of(frame, op.sines, i), matrix_of<float>(frame, out, i)});
}

void run_matrix(const Frame& frame, const tiled::Extremes& op, const tiled::View& out,
                std::int64_t i) {
  for (std::int64_t row = 0; row < out.extent(-2); ++row) {
    const auto [least, most] = kernels::extremes_of(
        {matrix_of(frame, op.x, i).from(row, 0).data, static_cast<std::size_t>(op.x.extent(-1))});
    const float scale = least == most ? 1 : (most - least) / 255;
    float* to = matrix_of<float>(frame, out, i).from(row, 0).data;
    to[0] = op.gives_range ? scale : least;
    to[1] = op.gives_range ? -std::nearbyint(std::min(-least / scale, 255.0F)) : most;
  }
}

void run_matrix(const Frame& frame, const tiled::Softmax& op, const tiled::View& out,
                std::int64_t i) {
  const kernels::Extent extent = extent_of(out);
  const kernels::Output result = results_of(frame, out, i);
  std::vector<std::byte> sums(extent.rows * sizeof(float));
  kernels::softmax(extent, rows_of(frame, op.x, i), {}, 1, BadRows::kNaN, result,
                   {sums.data(), sizeof(float)});
  kernels::normalize(extent, {result.data, result.pitch}, {sums.data(), sizeof(float)}, result);
}

void run_matrix(const Frame& frame, const tiled::Reduce& op, const tiled::View& out,
                std::int64_t i) {
  const kernels::Input in = rows_of(frame, op.x, i);
  if (op.reduction == Reduction::kMax)
    return kernels::row_max(extent_of(op.x), in, results_of(frame, out, i));
  const float scale =
      op.reduction == Reduction::kMean ? 1 / static_cast<float>(op.x.extent(-1)) : 1;
  kernels::row_sum(extent_of(op.x), in, scale, results_of(frame, out, i));
}

void run_matrix(const Frame& frame, const tiled::Pointwise& op, const tiled::View& out,
                std::int64_t i) {
  apply_steps(frame, op.expression.steps, out, i);
}

void run_matrix(const Frame& frame, const tiled::Copy& op, const tiled::View& out, std::int64_t i) {
  kernels::copy(out.extent(-2), out.extent(-1), matrix_of(frame, op.from, i),
                matrix_of<float>(frame, out, i));
}

/// Valid until this thread's next call.
kernels::Matrix left_of(const Frame& frame, const tiled::Product& op, std::int64_t i,
                        std::int64_t rows) {
  const kernels::Matrix left = matrix_of(frame, op.left, i);
  if (!op.norm) return left;
  thread_local AlignedFloats scratch;
  const std::int64_t width = op.left.extent(-1);
  float* const normal = scratch.at_least(rows * width);
  kernels::normalize_rows({rows,
                           width,
                           op.norm->form.epsilon,
                           left,
                           frame.first_of(op.norm->gain),
                           frame.first_of(op.norm->bias),
                           {normal, width},
                           op.norm->form.centred});
  return {normal, width};
}

/// Of each stream of weights, what comes from memory while a product prepares its left operand.
constexpr std::int64_t kFirstBytes = 1024;

/// Whether it is in a format that only a precision below float32 gives.
bool asks_for_speed(const Packed& weight) {
  using enum kernels::Format;
  return weight.format() == kBF16Pairs || weight.format() == kMixedBytes;
}

std::byte* first_byte(Tensor tensor) { return tensor.mutable_span<std::byte>().data(); }

}  // namespace

BoundProgram::BoundProgram(tiled::Program program, tiled::Placement placement, Weights& weights)
    : program_(std::move(program)),
      placement_(std::move(placement)),
      packed_(program_.weights.size()),
      frame_(program_.buffers.size()) {
  for (const tiled::Operator& op : program_.operators) {
    const auto* product = std::get_if<tiled::Product>(&op.whole.work);
    if (const auto* columns =
            product ? std::get_if<tiled::Product::Columns>(&product->right) : nullptr)
      packed_[columns->weight] = weights.packed(program_, columns->weight, product->inner());
  }
  for (const Weights::Shared& weight : packed_) {
    weight_bytes_ += weight->bytes();
    attends_in_pairs_ |= asks_for_speed(*weight) && kernels::can_multiply_pairs();
  }
  for (const tiled::Operator& op : program_.operators) {
    if (const auto type = arithmetic_of(op)) ++products_[*type];
  }
  hold_constants(weights);
  tiles_.reserve(program_.tasks.size());
  for (const tiled::Task& task : program_.tasks) {
    BoundTile& bound =
        tiles_.emplace_back(BoundTile{part_of(program_.operators[task.op].whole, task.box)});
    const auto* product = std::get_if<tiled::Product>(&bound.tile.work);
    if (product == nullptr) continue;
    const auto& whole = std::get<tiled::Product>(program_.operators[task.op].whole.work);
    bound.fused = fused_steps(program_, whole, *product);
    const auto* columns = std::get_if<tiled::Product::Columns>(&product->right);
    if (columns == nullptr) continue;
    bound.weights = packed_[columns->weight]->start_of(columns->first, bound.tile.out.extent(-1));
    const tiled::View& all = program_.operators[task.op].whole.out;
    if (matrix_count(all) > 1 || product->windows) continue;
    bound.all_rows = all.extent(-2);
    if (std::ssize(task.box) >= all.rank() - 1) bound.first_row = task.box[all.rank() - 2].first;
  }
}

std::optional<DType> BoundProgram::arithmetic_of(const tiled::Operator& op) const {
  const auto* product = std::get_if<tiled::Product>(&op.whole.work);
  if (product == nullptr || std::holds_alternative<tiled::Product::ByChannel>(product->right))
    return {};
  const auto* columns = std::get_if<tiled::Product::Columns>(&product->right);
  return columns != nullptr ? packed_[columns->weight]->arithmetic() : DType::kF32;
}

/// Keeps those that tasks read. A table that is only looked up in may stay in its file.
void BoundProgram::hold_constants(Weights& weights) {
  enum class Use : std::uint8_t { kNone, kLookups, kRead };
  IdVector<BufferId, Use> uses(program_.buffers.size());
  for (const tiled::Operator& op : program_.operators) {
    const auto* gather = std::get_if<tiled::Gather>(&op.whole.work);
    Use use =
        gather != nullptr && gather->is_lookup() ? Use::kLookups : Use::kRead;  // Of the first.
    for (const tiled::View& view : accesses(op.whole).reads)
      uses[view.buffer] = std::max(uses[view.buffer], std::exchange(use, Use::kRead));
  }
  for (const BufferId id : program_.buffers.ids()) {
    Buffer& buffer = program_.buffers[id];
    if (buffer.kind != Buffer::Kind::kConstant) continue;
    if (uses[id] == Use::kNone) {
      buffer.contents.reset();
      continue;
    }
    if (!buffer.contents) buffer.contents = weights.plain(buffer.weight_name);
    if (uses[id] == Use::kRead || !buffer.contents->is_in_file())
      frame_.set(id, first_byte(*buffer.contents));
  }
}

NamedTensors BoundProgram::begin_run(Workspace& workspace, std::span<const Tensor> inputs) {
  auto* temporaries = reinterpret_cast<std::byte*>(
      workspace.temporaries.at_least(ceil_div(placement_.bytes, sizeof(float))));
  parameters_ = workspace.parameters;
  NamedTensors results;
  workspace.outputs.resize(program_.outputs.size());
  for (std::size_t i = 0; i < program_.outputs.size(); ++i) {
    const tiled::Program::Output& output = program_.outputs[i];
    Tensor& tensor = workspace.outputs[i];
    if (tensor.is_shared() || tensor.type() != output.type) tensor = Tensor(output.type);
    results[output.name] = tensor;
  }
  for (const BufferId id : program_.buffers.ids()) {
    const Buffer& buffer = program_.buffers[id];
    switch (buffer.kind) {
      using enum Buffer::Kind;
      case kTemporary: frame_.set(id, temporaries + placement_.offsets[id]); break;
      case kInput: frame_.set(id, first_byte(inputs[buffer.index])); break;
      case kOutput: frame_.set(id, first_byte(workspace.outputs[buffer.index])); break;
      case kConstant:
      case kCache: break;
    }
  }
  return results;
}

void BoundProgram::run_task(std::size_t task) const {
  const BoundTile& bound = tiles_[task];
  const tiled::View& out = bound.tile.out;
  const auto each_matrix = [&](const auto& op) {
    for (std::int64_t i = 0, count = matrix_count(out); i < count; ++i)
      run_matrix(frame_, op, out, i);
  };
  match(
      bound.tile.work, [&](const tiled::Product& op) { multiply(op, bound); },
      [&](const tiled::Attention& op) {
        for (std::int64_t i = 0, count = matrix_count(out); i < count; ++i)
          attend_head(frame_, op, out, i, attends_in_pairs_);
      },
      [&](const tiled::Append& op) { append(op, out); },
      [&](const tiled::PagedAttention& op) { attend(op, out); },
      [&](const tiled::PackedAttention& op) {
        attend_in_pack(frame_, op, out, parameters_.rows, attends_in_pairs_);
      },
      [&](const tiled::Gather& op) { gather(op, out); },
      [&](const tiled::Interpret& op) {
        interpret(op, out, program_.operators[program_.tasks[task].op].origin);
      },
      [&](const tiled::Copy& op) {
        const DType from = program_.dtype(op.from);
        const DType to = program_.dtype(out);
        if (from == DType::kF32 && to == DType::kF32) return each_matrix(op);
        frame_.convert({op.from, out}, from, to);
      },
      each_matrix);
}

/// In a step or a pack, a product with as many rows as the step has, or as it picks, has a token
/// in each.
std::int64_t BoundProgram::live_rows(const BoundTile& bound) const {
  const tiled::StepRows& step = parameters_.rows;
  const std::int64_t own = bound.tile.out.extent(-2);
  if (bound.all_rows == 0) return own;
  const std::int64_t live = bound.all_rows == std::ssize(step.places) ? step.live
                            : bound.all_rows == step.picked           ? step.live_picked
                                                                      : bound.all_rows;
  return std::clamp<std::int64_t>(live - bound.first_row, 0, own);
}

void BoundProgram::multiply(const tiled::Product& op, const BoundTile& bound) const {
  const tiled::View& out = bound.tile.out;
  const auto* columns = std::get_if<tiled::Product::Columns>(&op.right);
  const auto* by_channel = std::get_if<tiled::Product::ByChannel>(&op.right);
  const tiled::View* right = by_channel && by_channel->weights
                                 ? &*by_channel->weights
                                 : std::get_if<tiled::View>(&op.right);
  const std::int64_t rows = live_rows(bound);
  // What reads the rows that are skipped should find plain numbers there.
  if (program_.buffers[out.buffer].kind == Buffer::Kind::kTemporary) {
    for (std::int64_t row = rows; row < out.extent(-2); ++row)
      std::fill_n(matrix_of<float>(frame_, out, 0).from(row, 0).data, out.extent(-1), 0.0F);
  }
  if (rows == 0) return;
  fetch(bound.weights, 0, kFirstBytes);
  std::optional<kernels::Linear::Rounding> rounding;
  if (op.rounding)
    rounding = {*frame_.first_of((*op.rounding)[0]), *frame_.first_of((*op.rounding)[1])};
  const auto rest = std::span(op.epilogue.steps).subspan(bound.fused.count);
  for (std::int64_t i = 0, count = matrix_count(out); i < count; ++i) {
    kernels::linear({.rows = rows,
                     .inner = op.inner(),
                     .columns = out.extent(-1),
                     .left = left_of(frame_, op, i, rows),
                     .windows = op.windows ? &*op.windows : nullptr,
                     .by_channel = by_channel ? std::optional(by_channel->reduction) : std::nullopt,
                     .right = right ? matrix_of(frame_, *right, i) : kernels::Matrix{},
                     .packed = columns ? packed_[columns->weight]->wide() : nullptr,
                     .narrow = columns ? packed_[columns->weight]->narrow() : nullptr,
                     .first_packed_column = columns ? columns->first : 0,
                     .rounding = rounding,
                     .scale = matrix_if(frame_, bound.fused.scale, i),
                     .bias = matrix_if(frame_, bound.fused.bias, i).data,
                     .gain = matrix_if(frame_, bound.fused.gain, i),
                     .addends = {matrix_if(frame_, bound.fused.addends[0], i),
                                 matrix_if(frame_, bound.fused.addends[1], i)},
                     .activation = bound.fused.activation,
                     .parameter = bound.fused.parameter,
                     .gate = matrix_if(frame_, bound.fused.gate, i),
                     .residual = matrix_if(frame_, bound.fused.residual, i),
                     .out = matrix_of<float>(frame_, out, i)});
    if (!rest.empty()) apply_steps(frame_, rest, out, i);
  }
}

kernels::PagedHead BoundProgram::head_of(const tiled::View& cache, std::int64_t index) const {
  return parameters_.cache->head(program_.buffers[cache.buffer].index, cache.layout.offset + index);
}

std::span<std::byte* const> BoundProgram::pages_of(const tiled::View& cache,
                                                   const tiled::Place& place) const {
  return parameters_.cache->pages_of(place.sequence, program_.buffers[cache.buffer].index);
}

void BoundProgram::append(const tiled::Append& op, const tiled::View& cache) const {
  for (std::int64_t head = 0; head < cache.extent(0); ++head) {
    const kernels::PagedHead layout = head_of(cache, head);
    const kernels::Matrix keys = matrix_of(frame_, op.key, head);
    const kernels::Matrix values = matrix_of(frame_, op.value, head);
    for (std::int64_t row = 0; row < parameters_.rows.live; ++row) {
      const tiled::Place& place = parameters_.rows.places[row];
      std::byte* page = pages_of(cache, place)[place.position / kernels::kPageTokens];
      append_to_page(layout, page, place.position, keys.from(row, 0).data,
                     values.from(row, 0).data);
    }
  }
}

void BoundProgram::attend(const tiled::PagedAttention& op, const tiled::View& out) const {
  const std::int64_t rows = out.extent(1);
  const auto places = parameters_.rows.places.subspan(op.first_row, rows);
  const std::int64_t* firsts =
      op.first_keys ? frame_.first_of<std::int64_t>(*op.first_keys) + op.first_row : nullptr;
  thread_local std::vector<kernels::PagedQuery> queries;
  queries.clear();
  for (std::int64_t i = 0; i < out.extent(0) * rows; ++i) {
    const std::int64_t row = i % rows;
    const kernels::Matrix from = matrix_of(frame_, op.query, i);
    const kernels::MutableMatrix to = matrix_of<float>(frame_, out, i);
    if (places[row].sequence == tiled::Place::kPadding) {
      for (std::int64_t member = 0; member < out.extent(2); ++member)
        std::fill_n(to.from(member, 0).data, out.extent(3), 0.0F);
      continue;
    }
    for (std::int64_t member = 0; member < out.extent(2); ++member) {
      queries.push_back({from.from(member, 0).data, to.from(member, 0).data,
                         firsts != nullptr ? firsts[row] : 0, places[row].position});
    }
    if (row + 1 < rows && places[row + 1].sequence == places[row].sequence) continue;
    attend_to_pages(head_of(op.cache, i / rows), pages_of(op.cache, places[row]), queries,
                    op.form.scale, op.form.soft_cap);
    queries.clear();
  }
}

void BoundProgram::gather(const tiled::Gather& op, const tiled::View& out) const {
  const auto table_for = [&](const tiled::View& indices) {
    return graph::block_table(op.form, op.data.shape(),
                              frame_.read(indices, program_.dtype(indices)));
  };
  const graph::BlockTable table = in_context(
      [&] { return op.context; },
      [&] {
        try {
          return table_for(op.indices);
        } catch (const Error&) {  // Again, so that the position counts from the first index.
          return table_for(op.all_indices);
        }
      });
  const DType stored = program_.dtype(op.data);
  const DType held = program_.dtype(out);
  const std::byte* data = frame_.start_of<std::byte>(op.data.buffer);
  std::byte* to = frame_.start_of<std::byte>(out.buffer) + out.layout.offset * size_of(held);
  for (const std::int64_t start : table.starts) {
    const std::int64_t first = op.data.layout.offset + start;
    if (data != nullptr) {
      tiled::convert_run(table.block, data + first * size_of(stored), stored, to, held);
    } else {
      const Tensor row = program_.buffers[op.data.buffer].contents->part(first, table.block);
      tiled::convert_run(table.block, row.span<std::byte>().data(), stored, to, held);
    }
    to += table.block * size_of(held);
  }
}

void BoundProgram::interpret(const tiled::Interpret& op, const tiled::View& out,
                             const graph::Origin& origin) const {
  std::vector<Tensor> operands;
  operands.reserve(op.operands.size());
  for (const tiled::View& view : op.operands)
    operands.push_back(frame_.read(view, program_.dtype(view)));
  const ThreadLimit alone(1);
  frame_.write(out, program_.dtype(out),
               in_context([&] { return to_string(origin); },
                          [&] { return reference::evaluate(op.op, operands); }));
}

NamedTensors BoundProgram::run_in_order(Workspace& workspace, std::span<const Tensor> inputs,
                                        const Probe& probe) {
  NamedTensors results = begin_run(workspace, inputs);
  auto named = program_.tensors.begin();
  for (std::size_t first = 0, end = 0; first < tiles_.size(); first = end) {
    const tiled::OperatorId op = program_.tasks[first].op;
    while (end < tiles_.size() && program_.tasks[end].op == op) ++end;
    parallel_for(end - first, [&](std::int64_t i) { run_task(first + i); });
    for (; probe && named != program_.tensors.end() && named->after == op; ++named)
      probe(named->name, frame_.read(named->view, program_.dtype(named->view)));
  }
  return results;
}

}  // namespace tw::cpu
