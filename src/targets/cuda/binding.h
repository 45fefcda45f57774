#pragma once

#include <tilewright/cuda/detail/list_launch.h>

#include <cstring>

#include "targets/cuda/packed_matrix.h"
#include "targets/cuda/plan.h"

namespace tw::gpu {

/// Where each head is in a page of the cache, which has some tokens of one sequence for every
/// layer.
class PageLayout {
 public:
  PageLayout(const std::vector<tiled::CacheShape>& layers, bool is_bf16);

  CacheHead head(int layer, std::int64_t index) const;
  const tiled::PageGroups& groups() const { return groups_; }
  std::int64_t bytes() const { return bytes_; }

 private:
  tiled::PageGroups groups_;
  std::vector<CacheHead> first_heads_;
  std::int64_t bytes_ = 0;
};

/// Device addresses, which the host never follows.
struct Locations {
  IdVector<tiled::BufferId, std::byte*> buffers;
  IdVector<tiled::WeightId, MatrixAt> matrices;
  PageLayout pages;
  const RowPlace* places = nullptr;  // [group of layers][row]
  std::int64_t rows = 0;
};

/// One task for the runtime.
struct Call {
  template <class Arguments>
  Call(Kernel which, const Arguments& values, std::int64_t nanoseconds,
       std::size_t bytes = sizeof(Arguments))
      : kernel(which), arguments(bytes), cost_ns(nanoseconds) {
    std::memcpy(arguments.data(), &values, bytes);
  }

  Kernel kernel;
  std::vector<std::byte> arguments;
  std::int64_t cost_ns;  // Assumed.
  std::vector<cuda::Staged> staged = {};
};

/// Throws InternalError if it does not fit.
Int narrow(std::int64_t number);

/// Of arguments that end in this expression.
template <class Arguments>
std::size_t used_bytes(const Arguments& arguments, const Expression& last) {
  return reinterpret_cast<const std::byte*>(last.steps + last.count) -
         reinterpret_cast<const std::byte*>(&arguments);
}

/// Turns tasks into their kernels' arguments.
class Binder {
 public:
  Binder(const Plan& plan, const Locations& at) : plan_(plan), at_(at) {}

  /// `may_skip_gate` is for a part of an attention.
  Call bind(const tiled::Task& task, bool may_skip_gate) const;

  /// Whether the product rounds its left operand before it divides by the root mean square.
  bool defers_norm(const tiled::Product& op) const;

 private:
  Operand operand(const tiled::View& view) const;
  const float* floats(const tiled::View& view) const;
  const RowPlace* places_of(const tiled::View& cache) const;
  CacheHead head_of(const tiled::View& cache) const;
  Heads heads_of(const tiled::View& view, const std::vector<tiled::HeadStep>& steps) const;
  /// Its steps follow those of `before`.
  Expression expression(const tiled::Expression& from, const Expression& before = {}) const;
  /// With windows, the view is an image.
  Left left_of(const tiled::View& view, const Windows* windows) const;
  Left left_of(const tiled::Product& op, const Windows* windows) const;

  Call packed_product(const tiled::Product& op, const Windows* windows,
                      const tiled::View& out) const;
  Call few_row_product(const tiled::Product& op, PackedProduct arguments) const;
  Call many_row_product(const tiled::Product& op, PackedProduct arguments) const;
  Call plain_product(const tiled::Product& op, const Windows* windows,
                     const tiled::View& out) const;
  Call pool(const tiled::Pool& op, const tiled::View& out) const;
  Call attention(const tiled::Attention& op, const tiled::View& out) const;
  Call paged_attention(const tiled::PagedAttention& op, const tiled::View& out,
                       bool may_skip_gate) const;
  Call along_rows(AlongRows::Kind kind, const tiled::View& x, const tiled::View& out,
                  const tiled::Norm* norm = nullptr) const;
  Call lookup(const tiled::Gather& op, const tiled::View& out) const;

  const Plan& plan_;
  const Locations& at_;
};

}  // namespace tw::gpu
