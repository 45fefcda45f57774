#include "targets/cpu/page_cache.h"

#include "support/arithmetic.h"
#include "support/memory.h"
#include "support/pages.h"

namespace tw::cpu {
namespace {

constexpr std::int64_t kBytesAtOnce = 32 << 20;

}  // namespace

PageCache::PageCache(const std::vector<tiled::CacheShape>& layers, bool is_narrow)
    : memory_(kBytesAtOnce, huge_pages()) {
  for (const auto& [heads, key_size, value_size] : layers) {
    first_heads_.push_back({page_bytes_, key_size, value_size, is_narrow});
    page_bytes_ += heads * head_bytes_.emplace_back(first_heads_.back().bytes());
  }
}

void PageCache::resize(int sequence, std::int64_t tokens) {
  std::vector<std::byte*>& table = tables_[sequence];
  const std::int64_t pages = ceil_div(tokens, kernels::kPageTokens);
  for (; std::ssize(table) > pages; table.pop_back()) free_.push_back(table.back());
  for (; std::ssize(table) < pages; free_.pop_back()) {
    if (free_.empty()) {
      if (vouched_bytes_ < page_bytes_) {
        require_memory(page_bytes_ + kBytesAtOnce, "more pages for the cache");
        vouched_bytes_ = page_bytes_ + kBytesAtOnce;
      }
      vouched_bytes_ -= page_bytes_;
      free_.push_back(static_cast<std::byte*>(memory_.allocate(page_bytes_, 64)));
    }
    table.push_back(free_.back());
  }
  if (pages == 0) tables_.erase(sequence);
}

kernels::PagedHead PageCache::head(int layer, std::int64_t index) const {
  kernels::PagedHead head = first_heads_[layer];
  head.offset += index * head_bytes_[layer];
  return head;
}

}  // namespace tw::cpu
