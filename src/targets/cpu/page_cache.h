#pragma once

#include <map>
#include <memory_resource>
#include <vector>

#include "targets/cpu/kernels/paged.h"
#include "tiled/program.h"

namespace tw::cpu {

/// A decoder's keys and values. A page has some tokens of one sequence, for every layer and head,
/// and never moves. Memory is taken as pages are first needed.
class PageCache {
 public:
  PageCache(const std::vector<tiled::CacheShape>& layers, bool is_narrow);

  /// Gives the sequence just the pages for so many tokens. Throws Error if memory runs out.
  void resize(int sequence, std::int64_t tokens);

  std::span<std::byte* const> pages_of(int sequence) const { return tables_.at(sequence); }
  kernels::PagedHead head(int layer, std::int64_t index) const;
  std::int64_t page_bytes() const { return page_bytes_; }

 private:
  std::vector<kernels::PagedHead> first_heads_;  // Of each layer.
  std::vector<std::int64_t> head_bytes_;
  std::int64_t page_bytes_ = 0;
  std::pmr::monotonic_buffer_resource memory_;
  std::vector<std::byte*> free_;
  std::int64_t vouched_bytes_ = 0;  // That memory is known to have room for.
  std::map<int, std::vector<std::byte*>> tables_;
};

/// What a decoder's step takes beside its inputs.
struct RunParameters {
  const PageCache* cache = nullptr;
  std::span<const tiled::Place> places = {};  // Of each row.
};

}  // namespace tw::cpu
