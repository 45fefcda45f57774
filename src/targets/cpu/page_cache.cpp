#include "targets/cpu/page_cache.h"

#include <algorithm>

#include "support/error.h"
#include "support/memory.h"
#include "support/pages.h"

namespace tw::cpu {

static_assert(kernels::kPageTokens == tiled::kPageTokens);

std::byte* take_for_cache(std::pmr::memory_resource& memory, std::int64_t bytes,
                          const char* things) {
  constexpr std::int64_t kSystemPage = 4096;
  const std::int64_t spare = spare_memory();
  require(bytes <= spare,
          "more {} for the cache would take {} KiB of memory each, but only {} are left", things,
          bytes >> 10, spare >> 10);
  auto* taken = static_cast<std::byte*>(memory.allocate(bytes, 64));
  // Memory counts as taken only once it is written, and the next call must not count on it too.
  for (std::int64_t byte = 0; byte < bytes; byte += kSystemPage) taken[byte] = {};
  return taken;
}

PageCache::PageCache(const std::vector<tiled::CacheShape>& layers, int bits)
    : groups_(layers), memory_(16 * kHugePage, huge_pages()) {
  std::vector<std::int64_t> ends(groups_.count());
  for (const auto& [heads, key_size, value_size, window] : layers) {
    std::int64_t& end = ends[groups_.of_layer[first_heads_.size()]];
    first_heads_.push_back({end, key_size, value_size, bits});
    end += heads * head_bytes_.emplace_back(first_heads_.back().bytes());
    page_bytes_ = std::max(page_bytes_, end);
  }
}

std::int64_t PageCache::spare_bytes() const { return spare_memory(); }

tiled::PageId PageCache::add_page() {
  return pages_.add(take_for_cache(memory_, page_bytes_, "pages"));
}

void PageCache::copy_page(tiled::PageId from, tiled::PageId to) {
  std::copy_n(pages_[from], page_bytes_, pages_[to]);
}

void PageCache::locate(std::span<const tiled::Place> places) {
  const int groups = groups_.count();
  for (std::vector<std::byte*>& addresses : tables_) addresses.clear();
  for (const auto& [sequence, position, table, reads, writes] : places) {
    tables_.resize(std::max<std::size_t>(tables_.size(), (sequence + 1) * groups));
    const auto own = tables_.begin() + sequence * groups;
    if (!own->empty()) continue;
    for (std::int64_t i = 0; i < std::ssize(table); ++i)
      own[i % groups].push_back(table[i] == tiled::kNoPage ? nullptr : pages_[table[i]]);
  }
}

kernels::PagedHead PageCache::head(int layer, std::int64_t index) const {
  kernels::PagedHead head = first_heads_[layer];
  head.offset += index * head_bytes_[layer];
  return head;
}

}  // namespace tw::cpu
