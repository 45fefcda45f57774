#include "targets/cuda/run/page_cache.h"

#include "support/arithmetic.h"

namespace tw::gpu {

void PageCache::resize(int sequence, std::int64_t tokens) {
  constexpr std::int64_t kSlabBytes = 8 << 20;  // Each allocation stalls the device.
  std::vector<std::byte*>& table = tables_[sequence];
  const std::int64_t pages = ceil_div(tokens, kPageTokens);
  if (std::ssize(table) != pages) table_starts_.clear();
  for (; std::ssize(table) > pages; table.pop_back()) free_.push_back(table.back());
  for (; std::ssize(table) < pages; free_.pop_back()) {
    if (free_.empty()) {
      const std::int64_t page_bytes = std::max<std::int64_t>(layout_.bytes(), kPageTokens);
      const std::int64_t count = ceil_div(kSlabBytes, page_bytes);
      const Bytes& slab = slabs_.emplace_back(count * page_bytes);
      for (std::int64_t i = 0; i < count; ++i) free_.push_back(slab.data() + i * page_bytes);
    }
    table.push_back(free_.back());
  }
  if (pages == 0) tables_.erase(sequence);
}

void PageCache::upload_tables() {
  std::vector<std::byte*> all;
  std::map<int, std::size_t> starts;
  for (const auto& [sequence, table] : tables_) {
    starts[sequence] = all.size();
    all.insert(all.end(), table.begin(), table.end());
  }
  if (device_tables_.size() < all.size()) device_tables_ = cuda::Array<std::byte*>(2 * all.size());
  gpu_.upload(device_tables_.data(), std::as_bytes(std::span(all)));
  table_starts_ = std::move(starts);
}

std::vector<RowPlace> PageCache::locate(std::span<const tiled::Place> places) {
  if (table_starts_.empty()) upload_tables();
  std::vector<RowPlace> rows;
  rows.reserve(places.size());
  for (const auto& [sequence, position] : places) {
    rows.push_back(
        {device_tables_.data() + table_starts_.at(sequence), static_cast<Int>(position), sequence});
  }
  return rows;
}

std::array<Tensor, 2> PageCache::read(const CacheHead& head, int sequence,
                                      std::int64_t tokens) const {
  const auto read_part = [&](std::int64_t offset, std::int64_t pitch, std::int64_t size) {
    Tensor padded({head.is_bf16 ? DType::kBF16 : DType::kF16, {tokens, pitch}});
    const std::span<std::byte> bytes = padded.mutable_span<std::byte>();
    for (std::int64_t first = 0; first < tokens; first += kPageTokens) {
      const std::int64_t count = std::min<std::int64_t>(kPageTokens, tokens - first);
      gpu_.download(bytes.subspan(2 * first * pitch, 2 * count * pitch),
                    tables_.at(sequence)[first / kPageTokens] + offset);
    }
    return read_strided(padded, sliced(padded.shape(), 1, 0, size)).cast(DType::kF32);
  };
  return {read_part(head.key_at(0), head.key_pitch(), head.key_size),
          read_part(head.value_at(0), head.value_pitch(), head.value_size)};
}

}  // namespace tw::gpu
