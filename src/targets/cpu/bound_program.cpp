#include "targets/cpu/bound_program.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "support/parallel.h"
#include "targets/cpu/tiling.h"
#include "tiled/split_keys.h"
#include "tiled/weight_formats.h"

namespace tw::cpu {
namespace {

using tiled::Buffer;
using tiled::BufferId;

/// Whether it is in a format that only a precision below float32 gives.
bool asks_for_speed(const Packed& weight) {
  using enum kernels::Packing;
  return weight.packing() == kBF16Pairs || weight.packing() == kMixedBytes;
}

std::byte* first_byte(Tensor tensor) { return tensor.mutable_span<std::byte>().data(); }

}  // namespace

BoundProgram::BoundProgram(tiled::Program program, Weights& weights, int threads)
    : program_(std::move(program)), packed_(program_.weights.size()) {
  for (const tiled::Operator& op : program_.operators) {
    ask_for_packing(op.whole, weights);
    if (const auto type = arithmetic_of(op)) ++products_[*type];
  }
  for (const Weights::Shared& weight : packed_) {
    weight_bytes_ += weight->bytes();
    attends_in_pairs_ |= asks_for_speed(*weight) && kernels::can_multiply_pairs();
  }
  cut_into_tasks(threads);
  hold_constants(weights);
}

BoundProgram::BoundProgram(const BoundProgram& other, int threads)
    : program_(other.program_),
      packed_(other.packed_),
      attends_in_pairs_(other.attends_in_pairs_),
      weight_bytes_(other.weight_bytes_),
      products_(other.products_) {
  cut_into_tasks(threads);
  for (const BufferId id : other.program_.buffers.ids())
    frame_.set(id, other.frame_.start_of<std::byte>(id));
}

void BoundProgram::ask_for_packing(const tiled::Tile& whole, Weights& weights) {
  if (const auto* recurrence = std::get_if<tiled::Recurrence>(&whole.work)) {
    for (const tiled::WeightId id : recurrence->weights) {
      if (!packed_[id])
        packed_[id] = weights.packed(program_, id, program_.weights[id].parts[0].extent(0));
    }
  }
  const auto* columns = columns_of(whole.work);
  if (columns == nullptr) return;
  std::optional<FilterUse> use;
  if (const auto* op = std::get_if<tiled::Convolution>(&whole.work))
    use = {filter_shape(*op, whole.out), kernels::winograd_takes(op->windows, op->groups)};
  packed_[columns->weight] =
      weights.packed(program_, columns->weight, product_in(whole.work)->inner, use);
}

void BoundProgram::cut_into_tasks(int threads) {
  const auto packed_for = [&](const tiled::Product& op) {
    const auto* columns = std::get_if<tiled::Product::Columns>(&op.right);
    return columns != nullptr ? packed_[columns->weight].get() : nullptr;
  };
  const Tiling tiling(
      threads,
      [&](const tiled::Convolution& op) {
        return packed_for(op.product) != nullptr &&
               packed_for(op.product)->suits_winograd(op.windows);
      },
      [&](const tiled::Product& op) {
        const Packed* packed = packed_for(op);
        return packed != nullptr && packed->coded() != nullptr && packed->coded()->rounds_left();
      });
  const auto count_parts = [&](std::int64_t tasks) {
    return tasks < tiling.fewest_attention_tasks() ? kernels::kKeyParts : 1;
  };
  program_ = tile(split_keys(std::move(program_), count_parts), std::cref(tiling));
  placement_ = place(program_);
  frame_ = tiled::Frame(program_.buffers.size());
  for (const tiled::Operator& op : program_.operators) {
    const tiled::Expression* steps = expression_in(op.whole.work);
    const tiled::Product* product = product_in(op.whole.work);
    fused_.add(steps != nullptr
                   ? FusedSteps(program_, *steps, product != nullptr && product->rounding)
                   : FusedSteps());
  }
  first_weights_.reserve(program_.tasks.size());
  for (const tiled::Task& task : program_.tasks) {
    const tiled::Tile& whole = program_.operators[task.op].whole;
    const auto* columns = columns_of(whole.work);
    Packed::Streams& streams = first_weights_.emplace_back();
    if (columns == nullptr) continue;
    const tiled::Range own = Part(frame_, whole.out, task.box).columns();
    streams = packed_[columns->weight]->start_of(own.first, own.count);
  }
}

std::optional<DType> BoundProgram::arithmetic_of(const tiled::Operator& op) const {
  if (const auto* columns = columns_of(op.whole.work))
    return packed_[columns->weight]->arithmetic();
  return product_in(op.whole.work) != nullptr ? std::optional(DType::kF32) : std::nullopt;
}

/// Keeps those that tasks read. A table that is only looked up in may stay in its file.
void BoundProgram::hold_constants(Weights& weights) {
  enum class Use : std::uint8_t { kNone, kLookups, kRead };
  IdVector<BufferId, Use> uses(program_.buffers.size());
  for (const tiled::Operator& op : program_.operators) {
    const auto* gather = std::get_if<tiled::Gather>(&op.whole.work);
    Use use =
        gather != nullptr && gather->is_lookup() ? Use::kLookups : Use::kRead;  // Of the first.
    for_each_read(op.whole, {}, [&](const tiled::View& view) {
      uses[view.buffer] = std::max(uses[view.buffer], std::exchange(use, Use::kRead));
    });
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
  const auto& [id, box] = program_.tasks[task];
  const tiled::Operator& own = program_.operators[id];
  const FusedSteps& fused = fused_[id];
  Part part(frame_, own.whole.out, box);
  const auto layer_of = [&](const tiled::View& cache) {
    return program_.buffers[cache.buffer].index;
  };
  const auto naming_node = [&](const auto& work) {
    in_context([&] { return to_string(own.origin); }, work);
  };
  match(
      own.whole.work, [&](const tiled::Product& op) { multiply(part, op, fused); },
      [&](const tiled::Convolution& op) { run_convolution(part, op, fused, packed_); },
      [&](const tiled::Pool& op) { run_pool(part, op, fused); },
      [&](const tiled::Resample& op) { run_resample(part, op); },
      [&](const tiled::Recurrence& op) { run_recurrence(part, op, packed_); },
      [&](const tiled::Attention& op) { run_attention(part, op, attends_in_pairs_); },
      [&](const tiled::Append& op) { run_append(part, op, parameters_, layer_of(part.out)); },
      [&](const tiled::PagedAttention& op) {
        run_paged_attention(part, op, parameters_, layer_of(op.cache));
      },
      [&](const tiled::MergeParts& op) { run_merge(part, op); },
      [&](const tiled::PackedAttention& op) {
        run_packed_attention(part, op, parameters_.rows, attends_in_pairs_);
      },
      [&](const tiled::Copy& op) { run_copy(part, op, program_); },
      [&](const tiled::Gather& op) { run_gather(part, op, program_); },
      [&](const tiled::Scatter& op) { naming_node([&] { run_scatter(part, op, program_); }); },
      [&](const tiled::Interpret& op) {
        naming_node([&] { run_interpreted(part, op, program_); });
      },
      [&](const OneOf<tiled::Norm, tiled::Rotation, tiled::Extremes, tiled::Softmax, tiled::Reduce,
                      tiled::RunningSum, tiled::Sort, tiled::Pointwise> auto& op) {
        part.for_each_matrix([&] { run_rows(part, op); });
      });
}

/// In a step or a pack, a product with as many rows as the step has, or as it picks, has a token
/// in each. It skips those that only fill the step up.
void BoundProgram::multiply(Part& part, const tiled::Product& op, const FusedSteps& fused) const {
  const tiled::StepRows& step = parameters_.rows;
  const tiled::Range rows = part.rows();
  const std::int64_t all = part.out.extent(-2);
  const std::int64_t all_live = !std::holds_alternative<tiled::Product::Columns>(op.right) ? all
                                : all == std::ssize(step.places) ? step.live
                                : all == step.picked             ? step.live_picked
                                                                 : all;
  const std::int64_t live = std::clamp<std::int64_t>(all_live - rows.first, 0, rows.count);
  // What reads the rows that are skipped should find plain numbers there.
  if (program_.buffers[part.out.buffer].kind == Buffer::Kind::kTemporary) {
    for (std::int64_t row = live; row < rows.count; ++row)
      std::fill_n(part.result().from(row, 0).data, part.columns().count, 0.0F);
  }
  if (live > 0) run_product(part, op, fused, packed_, live);
}

void BoundProgram::run_operators(const std::function<void(tiled::OperatorId)>& after) const {
  for (std::size_t first = 0, end = 0; first < program_.tasks.size(); first = end) {
    const tiled::OperatorId op = program_.tasks[first].op;
    while (end < program_.tasks.size() && program_.tasks[end].op == op) ++end;
    parallel_for(end - first, [&](std::int64_t i) { run_task(first + i); });
    after(op);
  }
}

NamedTensors BoundProgram::run_in_order(Workspace& workspace, std::span<const Tensor> inputs,
                                        const Probe& probe) {
  NamedTensors results = begin_run(workspace, inputs);
  auto named = program_.tensors.begin();
  run_operators([&](tiled::OperatorId op) {
    for (; probe && named != program_.tensors.end() && named->after == op; ++named)
      probe(named->name, frame_.read(named->view, program_.dtype(named->view)));
  });
  return results;
}

NamedTensors BoundProgram::run_measuring(Workspace& workspace, std::span<const Tensor> inputs,
                                         formats::Importance& importance) {
  NamedTensors results = begin_run(workspace, inputs);
  run_operators([&](tiled::OperatorId id) {
    const tiled::Work& work = program_.operators[id].whole.work;
    const auto* op = std::get_if<tiled::Product>(&work);
    // A product of a few rows normalises them itself, so its real inputs are nowhere to be read.
    if (op == nullptr || op->norm || columns_of(work) == nullptr) return;
    const std::string name = name_of(program_, columns_of(work)->weight);
    if (name.empty()) return;
    std::vector<float>& squares = importance[name];
    squares.resize(op->inner);
    const Tensor left = frame_.read(op->left, DType::kF32);
    for (auto x = left.span<float>(); !x.empty(); x = x.subspan(op->inner)) {
      for (std::int64_t k = 0; k < op->inner; ++k) squares[k] += x[k] * x[k];
    }
  });
  return results;
}

}  // namespace tw::cpu
