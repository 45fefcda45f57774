#pragma once

#include "tiled/program.h"

/// A step of a few rows spends its time on edges between multiprocessors. These passes leave a
/// decoder's layer five of them: Q, K and V; attention; the output; gate and up; and down. Each
/// takes a program with no tasks, and changes only operators of up to kFewRows rows.
namespace tw::gpu {

/// Attention takes over the norms and rotations of its heads, and the append to its cache. A
/// product's task cannot, since it has only some columns of a head.
tiled::Program with_heads_in_attention(tiled::Program program);

/// A product takes over the one that it is multiplied by, as in a gated MLP.
tiled::Program with_gates_in_products(tiled::Program program);

/// A product takes over the merge of the attention that it reads. Keys have to be split first.
tiled::Program with_merges_on_load(tiled::Program program);

}  // namespace tw::gpu
