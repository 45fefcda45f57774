#pragma once

#include "targets/cuda/binding.h"
#include "targets/cuda/run/gpu.h"

namespace tw::gpu {

/// A decoder's keys and values. A page never moves, and memory is taken as pages are first needed.
class PageCache {
 public:
  PageCache(Gpu& gpu, PageLayout layout) : gpu_(gpu), layout_(std::move(layout)) {}

  const PageLayout& layout() const { return layout_; }

  /// Gives the sequence just the pages for so many tokens. Throws RuntimeError if memory runs out.
  void resize(int sequence, std::int64_t tokens);

  /// For the device. They hold until a sequence is next resized.
  std::vector<RowPlace> locate(std::span<const tiled::Place> places);

  /// One head's first keys and values, each [tokens, size] in float32.
  std::array<Tensor, 2> read(const CacheHead& head, int sequence, std::int64_t tokens) const;

 private:
  void upload_tables();

  Gpu& gpu_;
  PageLayout layout_;
  std::vector<Bytes> slabs_;
  std::vector<std::byte*> free_;
  std::map<int, std::vector<std::byte*>> tables_;

  cuda::Array<std::byte*> device_tables_{0};
  std::map<int, std::size_t> table_starts_;  // In those. Empty if they are out of date.
};

}  // namespace tw::gpu
