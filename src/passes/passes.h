#pragma once

#include <functional>
#include <vector>

#include "graph/builder.h"
#include "graph/signature.h"

/// Graph to graph. Each pass keeps the outputs' meaning and the names of the values it keeps.
namespace tw::passes {

/// Whether a target runs the operator as it is.
using Supports = std::function<bool(const graph::Op&)>;

/// What every target does first: decomposes what it does not support, and recognises what it does.
/// Throws Error for an operator that has no decomposition. Shapes may be symbolic here, and in
/// `simplify` and `recognize`.
graph::Graph legalize(const graph::Graph& graph, const Supports& supports);

/// A symbolic graph at these input types, with all that follows from them folded by `folder`.
/// Nothing if a guard fails, and Error if the model cannot take them. Weights need not be named.
std::optional<graph::Graph> specialize(const graph::Graph& graph, const graph::InputTypes& types,
                                       const graph::Folder& folder);
/// The two halves of that. The first gives nothing if the types differ where the graph has one
/// symbol or a fixed size.
std::optional<Shape> symbols_at(const graph::Graph& graph, const graph::InputTypes& types);
std::optional<graph::Graph> specialize(const graph::Graph& graph,
                                       const graph::Symbols::Values& values,
                                       const graph::Folder& folder);

/// A quicker way for a target that folds constants itself: gives `copy`, a copy of the symbolic
/// graph, the sizes at these values. False, and of no use until the next call, if that would leave
/// an empty tensor or a large one to fold.
bool resize(graph::Graph& copy, const graph::Graph& graph, const graph::Symbols::Values& values);

/// Computes equal things once, and joins chains of reshapes.
graph::Graph simplify(const graph::Graph& graph);

/// Replaces the exporters' spellings of norms, the GELUs, SiLU, hard swish and attention by those
/// operators, where the target supports them. Anything that does not match exactly stays as it is.
graph::Graph recognize(const graph::Graph& graph, const Supports& supports);

/// For a target whose convolutions take constant weights, no bias, and channels last:
///  - Batch norm is folded into the weights, and the bias becomes an addition.
///  - A maximum pool goes before the bias and the ReLU that it follows.
///  - An input of the model reaches its convolution as patches that do not overlap, which the host
///    can make. With a stride, they turn a few channels into enough to fill the matrix unit.
///  - Any other convolution is decomposed, as is one that only multiplies such patches.
graph::Graph prepare_convolutions(const graph::Graph& graph);

/// A decoder's two graphs, for a target that keeps the cache. The weights become constants, with
/// the gains of RMSNorms folded in and projections merged, and a last input takes the rows'
/// positions. CachedAttention is then the same in every layer: its last operand has each row's
/// first key and its position.
std::array<graph::Graph, 2> bind_decoder(const graph::Graph& step, const graph::Graph& prompt,
                                         const NamedTensors& weights);

/// Marks as wide what a target that works in float16 has to keep in float32: what the model itself
/// casts to float32, statistics and sums until they are scaled down again, biases before Softmax,
/// and constants out of float16's range. `own_precision` is that of most of the model.
graph::Graph keep_range(graph::Graph graph, DType own_precision);

/// Joins linear layers that read the same value, such as Q, K and V, into one and slices it:
///   x W1 + b1, x W2 + b2   becomes   y = x [W1 W2] + [b1 b2], y[:n1], y[n1:]
graph::Graph merge_projections(const graph::Graph& graph, const graph::Folder& folder);

/// Where only products with weights read a norm, moves its gain and bias into those:
///   (n g + b) W + c   becomes   n (g W) + (b W + c)
/// Nothing if there is no such norm.
std::optional<graph::Graph> fold_norms(const graph::Graph& graph);

/// Rolls each run of identical layers into a Repeat. A run stays unrolled if anything after it
/// reads a layer other than the last.
graph::Graph roll_layers(const graph::Graph& graph);

/// The inverse of roll_layers.
graph::Graph unroll_layers(const graph::Graph& graph);

struct Partition {
  struct Result {
    bool on_host;
    int index;  // Among the outputs of that side.
  };
  /// Takes the model's inputs. Its first outputs are the inputs of `device`, in order.
  graph::Graph host;
  graph::Graph device;
  std::vector<Result> results;  // Where each output of the model comes from.
};

/// Gives the host only index and mask arithmetic, embedding lookup, and patch extraction on the
/// model's inputs. A gather on the device has constant indices, or else works along the last axis,
/// with indices that the host has checked and made positive.
Partition split_host(const graph::Graph& model);

}  // namespace tw::passes
