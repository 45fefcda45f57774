#pragma once

#include "targets/cuda/binding.h"
#include "targets/cuda/run/gpu.h"

namespace tw::gpu {

/// A decoder's keys and values. A page never moves.
class PageCache : public tiled::PageStore {
 public:
  PageCache(Gpu& gpu, PageLayout layout) : gpu_(gpu), layout_(std::move(layout)) {}

  const PageLayout& layout() const { return layout_; }

  const tiled::PageGroups& groups() const override { return layout_.groups(); }
  std::int64_t page_bytes() const override { return layout_.bytes(); }
  std::int64_t spare_bytes() const override { return gpu_.spare_bytes(); }
  tiled::PageId add_page() override;
  void copy_page(tiled::PageId from, tiled::PageId to) override;

  /// For the device, [group][row]. They hold until places with other block tables are located.
  std::vector<RowPlace> locate(std::span<const tiled::Place> places);

  /// One head's first keys and values in a located sequence, each [tokens, size] in float32. Those
  /// that a window has left behind are zeros.
  std::array<Tensor, 2> read(int layer, const CacheHead& head, int sequence,
                             std::int64_t tokens) const;

 private:
  std::byte* take_memory();
  void append_table(const tiled::Place& last, int group, std::vector<std::byte*>& addresses);

  Gpu& gpu_;
  PageLayout layout_;
  std::vector<Bytes> slabs_;
  std::span<std::byte> rest_of_slab_;
  IdVector<tiled::PageId, std::byte*> pages_;
  std::vector<std::byte*> padding_;  // [block][group]

  std::vector<std::byte*> tables_;  // What the device has.
  cuda::Array<std::byte*> device_tables_{0};
  std::map<std::pair<int, int>, std::size_t> table_starts_;  // By sequence and group.
};

}  // namespace tw::gpu
