#pragma once

#include <memory_resource>
#include <vector>

#include "targets/cpu/kernels/paged.h"
#include "targets/cpu/state_cache.h"
#include "tiled/program.h"

namespace tw::cpu {

/// Memory for one more of the cache's `things`. Throws Error if there is too little.
std::byte* take_for_cache(std::pmr::memory_resource& memory, std::int64_t bytes,
                          const char* things);

/// A decoder's keys and values. A page never moves.
class PageCache : public tiled::PageStore {
 public:
  PageCache(const std::vector<tiled::CacheShape>& layers, int bits);

  const tiled::PageGroups& groups() const override { return groups_; }
  std::int64_t page_bytes() const override { return page_bytes_; }
  std::int64_t spare_bytes() const override;
  tiled::PageId add_page() override;
  void copy_page(tiled::PageId from, tiled::PageId to) override;

  /// Finds the addresses of the next run's pages.
  void locate(std::span<const tiled::Place> places);
  /// Those that hold this layer for one of its sequences, by block.
  std::span<std::byte* const> pages_of(int sequence, int layer) const {
    return tables_[sequence * groups_.count() + groups_.of_layer[layer]];
  }
  kernels::PagedHead head(int layer, std::int64_t index) const;

 private:
  tiled::PageGroups groups_;
  std::vector<kernels::PagedHead> first_heads_;  // Of each layer.
  std::vector<std::int64_t> head_bytes_;
  std::int64_t page_bytes_ = 1;
  std::pmr::monotonic_buffer_resource memory_;
  IdVector<tiled::PageId, std::byte*> pages_;
  std::vector<std::vector<std::byte*>> tables_;  // By sequence and group.
};

/// What a decoder's step takes beside its inputs.
struct RunParameters {
  const PageCache* cache = nullptr;
  tiled::StepRows rows = {};
  const StateCache* states = nullptr;
};

}  // namespace tw::cpu
