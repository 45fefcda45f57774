#include "targets/cuda/run/page_cache.h"

#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::gpu {

std::byte* PageCache::take_memory() {
  constexpr std::int64_t kSlabBytes = 8 << 20;  // Each allocation stalls the device.
  if (rest_of_slab_.empty()) {
    const Bytes& slab = slabs_.emplace_back(round_up(kSlabBytes, page_bytes()));
    rest_of_slab_ = {slab.data(), slab.size()};
  }
  return std::exchange(rest_of_slab_, rest_of_slab_.subspan(page_bytes())).data();
}

tiled::PageId PageCache::add_page() {
  try {
    return pages_.add(take_memory());
  } catch (const RuntimeError& error) {
    fail("more pages for the cache: {}", error.what());
  }
}

void PageCache::copy_page(tiled::PageId from, tiled::PageId to) {
  gpu_.copy(pages_[to], pages_[from], page_bytes());
}

/// `last` is the sequence's last row.
void PageCache::append_table(const tiled::Place& last, int group,
                             std::vector<std::byte*>& addresses) {
  const int count = groups().count();
  for (std::int64_t i = group; i < std::ssize(last.table); i += count)
    addresses.push_back(last.table[i] == tiled::kNoPage ? nullptr : pages_[last.table[i]]);
  if (last.sequence != tiled::Place::kPadding) return;
  for (std::int64_t i = group; i / count <= last.position / kPageTokens; i += count) {
    while (std::ssize(padding_) <= i) padding_.push_back(take_memory());
    addresses.push_back(padding_[i]);
  }
}

std::vector<RowPlace> PageCache::locate(std::span<const tiled::Place> places) {
  std::vector<std::byte*> all;
  for (std::size_t row = 0; row < places.size(); ++row) {
    if (row + 1 < places.size() && places[row + 1].sequence == places[row].sequence) continue;
    for (int group = 0; group < groups().count(); ++group) {
      table_starts_[{places[row].sequence, group}] = all.size();
      append_table(places[row], group, all);
    }
  }
  if (all != tables_) {
    tables_.clear();
    if (device_tables_.size() < all.size())
      device_tables_ = cuda::Array<std::byte*>(2 * all.size());
    gpu_.upload(device_tables_.data(), std::as_bytes(std::span(all)));
    tables_ = std::move(all);
  }
  std::vector<RowPlace> rows;
  for (int group = 0; group < groups().count(); ++group) {
    for (const auto& [sequence, position, table, reads, writes] : places) {
      rows.push_back({device_tables_.data() + table_starts_.at({sequence, group}),
                      static_cast<Int>(position), sequence});
    }
  }
  return rows;
}

std::array<Tensor, 2> PageCache::read(int layer, const CacheHead& head, int sequence,
                                      std::int64_t tokens) const {
  const auto table = tables_.begin() + table_starts_.at({sequence, groups().of_layer[layer]});
  const auto read_part = [&](std::int64_t offset, std::int64_t pitch, std::int64_t size) {
    Tensor padded({head.is_bf16 ? DType::kBF16 : DType::kF16, {tokens, pitch}});
    const std::span<std::byte> bytes = padded.mutable_span<std::byte>();
    for (std::int64_t first = 0; first < tokens; first += kPageTokens) {
      const std::int64_t count = std::min<std::int64_t>(kPageTokens, tokens - first);
      if (const std::byte* page = table[first / kPageTokens])
        gpu_.download(bytes.subspan(2 * first * pitch, 2 * count * pitch), page + offset);
    }
    return read_strided(padded, sliced(padded.shape(), 1, 0, size)).cast(DType::kF32);
  };
  return {read_part(head.key_at(0), head.key_pitch(), head.key_size),
          read_part(head.value_at(0), head.value_pitch(), head.value_size)};
}

}  // namespace tw::gpu
