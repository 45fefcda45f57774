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
  for (const tiled::WeightId id : packed_.ids()) {
    if (program_.weights[id].role != formats::Role::kExpert) weight_bytes_ += packed_[id]->bytes();
    attends_in_pairs_ |= asks_for_speed(*packed_[id]) && kernels::can_multiply_pairs();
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
  std::optional<FilterUse> use;
  if (const auto* op = std::get_if<tiled::Convolution>(&whole.work))
    use = {filter_shape(*op, whole.out), kernels::winograd_takes(op->windows, op->groups)};
  for_each_weight(whole.work, [&](tiled::WeightId id, std::int64_t inner) {
    packed_[id] = weights.packed(program_, id, inner, use);
  });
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
    if (const auto* experts = std::get_if<tiled::ExpertProduct>(&op.whole.work)) {
      used_experts_[experts->groups.buffer] = 0;
      bytes_of_one_expert_.emplace_back(experts->groups.buffer,
                                        packed_[experts->weights[0]]->bytes());
    }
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

std::optional<Packed::Streams> BoundProgram::first_weights(std::size_t task) const {
  const auto& [id, box] = program_.tasks[task];
  const tiled::Tile& whole = program_.operators[id].whole;
  const auto* op = std::get_if<tiled::ExpertProduct>(&whole.work);
  if (op == nullptr) return first_weights_[task];
  if (used_experts_.at(op->groups.buffer).load(std::memory_order_acquire) == 0) return {};
  return first_weights_of(Part(frame_, whole.out, box), *op, packed_);
}

std::int64_t BoundProgram::weight_bytes() const {
  std::int64_t bytes = weight_bytes_;
  for (const auto& [groups, each] : bytes_of_one_expert_) bytes += used_experts_.at(groups) * each;
  return bytes;
}

std::optional<DType> BoundProgram::arithmetic_of(const tiled::Operator& op) const {
  if (const auto* experts = std::get_if<tiled::ExpertProduct>(&op.whole.work))
    return packed_[experts->weights[0]]->arithmetic();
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
  for (auto& [groups, used] : used_experts_) used.store(0, std::memory_order_relaxed);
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
      [&](const tiled::CausalConv& op) { run_causal_conv(part, op, parameters_); },
      [&](const tiled::LinearAttention& op) { run_linear_attention(part, op, parameters_); },
      [&](const tiled::GroupRows& op) {
        used_experts_.at(part.out.buffer)
            .store(run_grouping(part, op, live_rows(op.shares.extent(0))),
                   std::memory_order_release);
      },
      [&](const tiled::ExpertProduct& op) { run_expert_product(part, op, packed_); },
      [&](const tiled::MixExperts& op) { run_mixing(part, op); },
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
                      tiled::RunningSum, tiled::Sort, tiled::Pointwise, tiled::Route> auto& op) {
        part.for_each_matrix([&] { run_rows(part, op); });
      });
}

/// In a step or a pack, a matrix with as many rows as the step has, or as it picks, has a token in
/// each. Products skip those that only fill the step up.
std::int64_t BoundProgram::live_rows(std::int64_t all) const {
  const tiled::StepRows& step = parameters_.rows;
  return all == std::ssize(step.places) ? step.live : all == step.picked ? step.live_picked : all;
}

void BoundProgram::multiply(Part& part, const tiled::Product& op, const FusedSteps& fused) const {
  const tiled::Range rows = part.rows();
  const std::int64_t all = part.out.extent(-2);
  const std::int64_t all_live =
      std::holds_alternative<tiled::Product::Columns>(op.right) ? live_rows(all) : all;
  const std::int64_t live = std::clamp<std::int64_t>(all_live - rows.first, 0, rows.count);
  if (program_.buffers[part.out.buffer].kind == Buffer::Kind::kTemporary)
    part.clear_rows_from(live);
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
  const auto add_row = [&](tiled::WeightId weight, const tiled::View& left, std::int64_t row) {
    const std::string name = name_of(program_, weight);
    if (name.empty()) return;
    std::vector<float>& squares = importance[name];
    squares.resize(left.extent(1));
    const float* x = frame_.first_of(left) + row * left.stride(0);
    for (float& sum : squares) {
      sum += *x * *x;
      x += left.stride(1);
    }
  };
  run_operators([&](tiled::OperatorId id) {
    const tiled::Work& work = program_.operators[id].whole.work;
    if (const auto* op = std::get_if<tiled::ExpertProduct>(&work)) {
      for_each_slot(frame_, *op, [&](std::int64_t expert, std::int64_t row) {
        add_row(op->weights[expert], op->left, row);
      });
    }
    const auto* op = std::get_if<tiled::Product>(&work);
    // A product of a few rows normalises them itself, so its real inputs are nowhere to be read.
    if (op == nullptr || op->norm || columns_of(work) == nullptr) return;
    for (std::int64_t row = 0; row < op->left.extent(0); ++row)
      add_row(columns_of(work)->weight, op->left, row);
  });
  return results;
}

}  // namespace tw::cpu
