#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formats/quantizer.h"
#include "graph/graph.h"
#include "support/windows.h"
#include "tiled/pages.h"
#include "tiled/view.h"

/// A tile program: a model at one set of shapes, as tasks that each make a box of one operator's
/// result. It is plain data, which a target binds to its own kernels.
namespace tw::tiled {

enum class WeightId : std::uint32_t {};
enum class OperatorId : std::uint32_t {};

struct Buffer {
  /// An element of a cache stands for all pages of one head, which the target lays out. They
  /// outlive a run.
  enum class Kind : std::uint8_t { kTemporary, kInput, kOutput, kConstant, kCache };
  Kind kind = Kind::kTemporary;
  DType dtype = DType::kF32;
  std::int64_t count = 0;
  int index = 0;  // Among the inputs, the outputs or the caches.
  /// A constant is one of the model's weights, which all its programs share, or else is here.
  std::string weight_name = {};
  std::optional<Tensor> contents = {};  // Left out if nothing needs it.

  std::int64_t bytes() const { return count * size_of(dtype); }
  bool is_written() const { return kind != Kind::kInput && kind != Kind::kConstant; }
};

/// A constant right operand, which a target keeps in the order in which its kernel reads it.
struct Weight {
  /// The operands of a QuantizedMatMul from its codes on, or the bytes and the zero points of an
  /// IntegerMatMul, or else only the matrix. That of a convolution is [taps, channels, filters].
  std::vector<View> parts;
  std::optional<graph::QuantizedMatMul> quantized = {};
  formats::Role role = formats::Role::kLayer;
};

/// Pointwise functions, one after another. Its views have the shape of the result.
struct Expression {
  /// The last step's result. Before the first step of an epilogue, the product.
  struct SoFar {};
  using Argument = std::variant<SoFar, float, View>;
  struct Step {
    Function function;
    std::vector<Argument> arguments;
  };

  std::vector<Step> steps;
};

// The kinds of work. Arithmetic is on float32 views, which have the leading axes of the result
// unless it says otherwise.

/// [stack..., rows, inner] x [stack..., inner, columns], and then the epilogue.
struct Product {
  struct Columns {
    WeightId weight;
    std::int64_t first = 0;
  };
  struct LeftNorm {
    graph::Norm form;
    View gain, bias;
  };
  /// Another product of the same left operand, with an epilogue of its own.
  struct Gate {
    Columns right;
    Expression epilogue;
  };
  using Right = std::variant<View, Columns>;

  View left;
  Right right;
  std::int64_t inner;
  Expression epilogue = {};
  /// Of the left operand, which is then one matrix, as it is read.
  std::optional<LeftNorm> norm = {};
  /// For a product of bytes: the scale and the lowest step, each one value.
  std::optional<std::array<View, 2>> rounding = {};

  // Only cuda makes the rest.

  /// The result is multiplied by the gate's.
  std::optional<Gate> gate = {};
  /// If it is not zero, the left operand is the parts of an attention with such a group, and is
  /// merged as it is read. The product is then cut only between columns.
  std::int64_t merged_group = 0;
};

/// The product's left operand is an image [pixels, channels]. It stands for the matrix of its
/// windows, [rows, (taps, channels)], which is never stored.
struct Convolution {
  Product product;
  Windows windows;
  /// Each group of neighbouring columns reads its own share of the channels.
  std::int64_t groups = 1;
};

/// Each column reduces the windows of its own channel of an image [pixels, channels]. With weights
/// [taps, columns], that is a depthwise convolution.
struct Pool {
  View image;
  Windows windows;
  Reduction reduction;
  std::optional<View> weights;
  Expression epilogue;
};

/// Each row of a result, or else each column, is a weighted sum of some of those of x. The tables
/// are as in graph::Taps, but in float32. With no weights, there is one tap.
struct Resample {
  View x;
  bool mixes_columns;
  View positions;
  std::optional<View> weights;
  Expression epilogue;
  std::int64_t first = 0;  // The first column of the tables that counts.
};

/// Some steps of a recurrent layer. x and the result are [batch, steps, width], the first state is
/// [batch, 1, width], and the lengths are [batch].
struct Recurrence {
  graph::Recurrent form;
  View x;
  /// A GRU that resets its state before the product has its last gate's weights apart.
  std::vector<WeightId> weights;
  View bias, first_state;
  std::optional<View> lengths;
  std::int64_t first_step = 0;  // Among all of the layer's.
};

/// Each head has keys and values of its own here, so the group is 1. Keys are [keys, size].
struct Attention {
  graph::Attention form;
  View query, key, value;
  std::optional<View> mask, keep;
};
/// The gain and the bias are one row.
struct Norm {
  graph::Norm form;
  View x, gain, bias;
};
/// The cosines and sines have rows of one value for each pair.
struct Rotation {
  graph::Rotary form;
  View x, cosines, sines;
};
/// Writes each row's key and value, [heads, rows, size], to its place in the result, a cache.
struct Append {
  View key, value;
};
/// The cosines and sines are [rows, pairs], for all rows.
struct HeadRotation {
  graph::Rotary form;
  View cosines, sines;
};
/// What attention does to each head of an operand as it reads it.
using HeadStep = std::variant<Product::LeftNorm, HeadRotation>;

/// Queries and the result are [heads, rows, group, size]. It declares all pages of its heads.
struct PagedAttention {
  static constexpr std::int64_t kRunOfKeys = 256;
  /// Runs of positions are dealt out to the parts in turn.
  struct Parts {
    std::int64_t count;
    std::int64_t run = kRunOfKeys;
    std::int64_t first = 0;  // That of the result.
  };
  /// As an operand of Append, for all rows.
  struct Fresh {
    View x;
    std::vector<HeadStep> steps;
  };

  graph::CachedAttention form;
  View query, cache;
  std::optional<View> first_keys;  // For all rows.
  std::int64_t first_row = 0;
  /// If it is set, the keys are split, and the result is [heads, rows, parts, group * (size + 2)].
  /// After each weighted sum of values come the weights' sum, and the score that has a weight of 1.
  std::optional<Parts> parts = {};
  std::optional<View> sinks = {};  // [heads, group]. Split keys leave them to the merge.

  // Only cuda makes the rest.

  std::vector<HeadStep> query_steps = {};
  /// The keys and the values, if it appends them itself. Nothing else then touches its cache, so it
  /// does not declare that.
  std::vector<Fresh> fresh = {};
};

/// Makes attention's result from those of its parts.
struct MergeParts {
  View parts;
  std::optional<View> sinks = {};
};
/// x and the result are [rows, channels], and it is cut only between channels.
struct CausalConv {
  graph::CausalConv form;
  View x, taps;
  Expression epilogue;
  std::int64_t first_channel = 0;
};
/// All are [key heads, group, rows, size], and it is cut only between heads. Decays and rates have
/// a size of 1.
struct LinearAttention {
  graph::LinearAttention form;
  View query, key, value, decay;
  std::optional<View> rate;
  std::array<std::int64_t, 2> first_head = {};
};

// A mixture of experts. A **slot** is one row's use of one expert. Slots are in the order of their
// experts, so each expert's rows are together, and tasks that take some slots serve any routing.

struct Route {
  graph::Route form;
  View x;
};
/// Makes the slots from a router's shares. The result is int64 [3, slots], with these rows.
struct GroupRows {
  enum Row : std::uint8_t { kExpertOfSlot, kRowOfSlot, kSlotsOfRows, kRows };
  /// In all three: the last slots are empty if rows are padding, or have few shares.
  static constexpr std::int64_t kEmpty = -1;

  View shares;
};
/// Each slot's row times its expert's weight, plus that expert's row of the bias: [slots, columns].
struct ExpertProduct {
  View left;
  bool has_row_for_each_slot;  // Or else the left operand has the rows that were routed.
  std::int64_t routed_rows;
  View groups;
  std::vector<WeightId> weights;
  std::optional<View> bias;
  std::int64_t first_slot = 0;
  std::int64_t first_column = 0;
};
/// For each row, the results of its slots times their shares, summed in the order of the experts.
struct MixExperts {
  View results, groups, shares;
  std::int64_t slots_of_row;
  Expression epilogue;
  std::int64_t first_row = 0;
};

/// All are [heads, rows, size], but the bias is [heads, 1, 2n - 1]. Sequences are known only in a
/// run, so it declares all keys and values of its heads.
struct PackedAttention {
  graph::PackedAttention form;
  View query, key, value;
  std::optional<View> bias;
  std::int64_t first_row = 0;
};
/// For each row its least and its largest value, with zero among them. Or else, of one row, the
/// ByteRange.
struct Extremes {
  View x;
  bool gives_range = false;
};
struct Softmax {
  View x;
};
/// x has dense rows, or else dense columns.
struct Reduce {
  Reduction reduction;
  View x;
};

struct RunningSum {
  View x;
};

struct Sort {
  graph::Sort form;
  View x;
};

/// Changes a result that holds the data already, [blocks, width]. The updates are [indices, width].
struct Scatter {
  graph::Scatter form;
  Shape data;
  View indices, updates;
};
struct Pointwise {
  Expression expression;
};
/// Between any two types, as Cast converts.
struct Copy {
  View from;
};
/// The data is dense, and the result is a dense matrix. A lookup has a row for each index, and its
/// tasks read only their own indices.
struct Gather {
  graph::Gather form;
  View data;
  View indices;
  View all_indices;     // As the model has them, to say where one is out of range.
  std::string context;  // Which goes in front of that error.
  std::int64_t first_row = 0;

  /// Whether each value of a row has an index of its own. The data then has the result's type.
  bool picks_values() const {
    return form.form == graph::Gather::Form::kElements ||
           (form.form == graph::Gather::Form::kSlices && form.axis > 0 &&
            element_count(std::span(data.shape()).subspan(form.axis + 1)) == 1);
  }
  bool is_lookup() const { return form.form == graph::Gather::Form::kSlices && form.axis == 0; }
};
/// On the reference interpreter: integer and float64 arithmetic, and what is too rare for a kernel.
struct Interpret {
  graph::Op op;
  std::vector<View> operands;
};

using Work =
    std::variant<Product, Attention, Norm, Softmax, Reduce, Pointwise, Copy, Gather, Interpret,
                 Rotation, Append, PagedAttention, PackedAttention, Extremes, Convolution, Pool,
                 Resample, Recurrence, MergeParts, RunningSum, Sort, Scatter, CausalConv,
                 LinearAttention, Route, GroupRows, ExpertProduct, MixExperts>;

/// That of a product or a convolution, and otherwise null.
const Product* product_in(const Work& work);
/// Its pointwise steps, if it can have any.
const Expression* expression_in(const Work& work);

/// Work and where its result goes: all of an operator, or a task's part of it.
struct Tile {
  Work work;
  View out;
};

struct Operator {
  Tile whole;
  graph::Origin origin;
};

/// Only a copy, an expert product and work that can have pointwise steps may be cut along any axis,
/// and other work along all but the last. A scatter is cut along only the last, a recurrence along
/// only the first, paged attention not within a group, and a grouping of rows or what is
/// interpreted not at all.
struct Task {
  OperatorId op;
  Box box;
};

/// Running the tasks in order computes the model.
struct Program {
  /// One of the model's tensors, which is whole once the operator has run.
  struct Named {
    std::string name;
    View view;
    OperatorId after;
  };
  struct Output {
    std::string name;
    TensorType type;
  };

  IdVector<BufferId, Buffer> buffers;
  IdVector<WeightId, Weight> weights;
  IdVector<OperatorId, Operator> operators;
  std::vector<Task> tasks;  // Those of an operator are together, in the order of the operators.
  std::vector<Output> outputs;
  std::vector<Named> tensors;
  std::vector<CacheShape> caches;
  std::vector<std::int64_t> states;  // How many floats each recurrent operator carries.

  DType dtype(const View& view) const { return buffers[view.buffer].dtype; }
};

/// The work that makes one box of the result.
Tile part_of(const Tile& whole, const Box& box);

struct Accesses {
  std::vector<View> reads;  // Not the weights, which nothing writes.
  View writes;
};
/// Placement, dependencies and the verifier all go by this.
Accesses accesses(const Tile& whole, const Box& box = {});

/// The same without a list: calls `visit` with each part that is read, in the same order.
/// A scatter reads its own result, last.
void for_each_read(const Tile& whole, const Box& box,
                   const std::function<void(const View&)>& visit);
/// For a pass that changes the operands.
void for_each_operand(Work& work, const std::function<void(View&)>& visit);

/// Keeps the operators for which `keep` is true, and forgets the tensors that the others made.
void keep_operators(Program& program, const IdVector<OperatorId, bool>& keep);

/// As reports and traces call it.
std::string_view kernel_name(const Work& work);

}  // namespace tw::tiled
