#pragma once

#include "tiled/host_executor.h"

/// A decoder's cache and the attention to it, for the host executor.
namespace tw::tiled {

/// An operand of PagedAttention, [heads, rows, ..., size], after its steps.
Tensor read_heads(const ReadView& read, const View& view, const std::vector<HeadStep>& steps,
                  std::int64_t first_row = 0);

/// `fresh` has the keys and the values, [heads, rows, size], for the heads of that view of a cache.
void append_on_host(const Program& program, const std::array<Tensor, 2>& fresh, const View& heads,
                    HostCache& cache);

Tensor attend_to_pages(const Program& program, const PagedAttention& op, const Shape& shape,
                       const ReadView& read, HostCache& cache);

/// The result of MergeParts, of this shape.
Tensor merge_parts(const Tensor& parts, const Shape& shape,
                   const std::optional<Tensor>& sinks = {});

}  // namespace tw::tiled
