#include "runtime/cuda/staging.h"

#include <tilewright/runtime_error.h>

#include <algorithm>
#include <optional>

namespace tw::cuda::detail {
namespace {

constexpr std::size_t kLongestStagedRow = std::size_t{1} << 31;

/// Answers which task, if any, stages a byte of a range.
class StagedBytes {
 public:
  explicit StagedBytes(std::span<const ListedTask> listed) {
    for (std::uint32_t task = 0; task < listed.size(); ++task) {
      for (const StagedLoad& load : listed[task].loads) {
        for (std::size_t row = 0; row < load.rows; ++row) {
          const auto begin = reinterpret_cast<std::uintptr_t>(load.first) + row * load.pitch;
          reaches_.push_back({begin, begin + load.row_bytes, task});
        }
      }
    }
    std::ranges::sort(reaches_, {}, &Reach::begin);
    for (std::size_t i = 1; i < reaches_.size(); ++i) {
      const Reach& before = reaches_[i - 1];
      if (before.end > reaches_[i].end) reaches_[i] = {reaches_[i].begin, before.end, before.task};
    }
  }

  std::optional<std::uint32_t> stager_of(std::uintptr_t begin, std::uintptr_t end) const {
    const auto after = std::ranges::lower_bound(reaches_, end, {}, &Reach::begin);
    if (after == reaches_.begin() || std::prev(after)->end <= begin) return std::nullopt;
    return std::prev(after)->task;
  }

 private:
  /// Of the rows that start at `begin` or before, one of `task` goes furthest, to `end`.
  struct Reach {
    std::uintptr_t begin;
    std::uintptr_t end;
    std::uint32_t task;
  };
  std::vector<Reach> reaches_;
};

}  // namespace

StagedLoad load_for(std::string_view task, const Access& view, std::size_t slice_bytes,
                    std::uint32_t page_bytes) {
  using std::to_string;
  const auto refuse = [&](const std::string& what) {
    throw RuntimeError("task '" + std::string(task) + "' stages a view " + what);
  };
  if (view.rows == 0 || view.row_bytes == 0) return {};
  const std::size_t pitch = view.rows > 1 ? view.pitch : 0;
  if (slice_bytes == 0) refuse("in slices of no columns");
  if (slice_bytes > page_bytes / view.rows) {
    refuse("of " + to_string(view.rows) + " rows in slices of " + to_string(slice_bytes) +
           " bytes, but a page has " + to_string(page_bytes) +
           ": raise ListOptions::page_bytes, or use narrower slices");
  }
  if (std::max(view.row_bytes, pitch) > kLongestStagedRow) refuse("with rows of over 2 GiB");
  if ((view.address | view.row_bytes | pitch | slice_bytes) % kCopyBytes != 0) {
    refuse("whose start, rows and slices are not all multiples of 16 bytes");
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only the device follows it.
  return {.first = reinterpret_cast<const std::byte*>(view.address),
          .rows = static_cast<std::uint16_t>(view.rows),  // No page has room for more.
          .continues_task = false,
          .row_bytes = static_cast<std::uint32_t>(view.row_bytes),
          .pitch = static_cast<std::uint32_t>(pitch),
          .slice_bytes = static_cast<std::uint32_t>(slice_bytes),
          .live = {}};
}

void require_staged_unwritten(const Recording& recording, std::span<const ListedTask> listed,
                              std::span<const Write> writes) {
  if (writes.empty()) return;
  const StagedBytes staged(listed);
  for (const auto& [task, view] : writes) {
    for (std::size_t row = 0; row < view.rows && view.row_bytes != 0; ++row) {
      const std::uintptr_t begin = view.address + row * view.pitch;
      if (const auto stager = staged.stager_of(begin, begin + view.row_bytes)) {
        throw RuntimeError("task '" + recording.name_of(task) + "' writes memory that task '" +
                           recording.name_of(*stager) +
                           "' stages: pass it with tw::in, or write it in an earlier graph");
      }
    }
  }
}

}  // namespace tw::cuda::detail
