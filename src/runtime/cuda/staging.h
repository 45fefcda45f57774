#pragma once

#include "runtime/cuda/listing.h"

/// What may be staged.
namespace tw::cuda::detail {

/// Throws RuntimeError unless slices of the view can be copied into a page, 16 bytes at a time.
StagedLoad load_for(std::string_view task, const Access& view, std::size_t slice_bytes,
                    std::uint32_t page_bytes);

struct Write {
  std::uint32_t task;
  Access view;
};

/// Throws RuntimeError if a write touches a staged view, which is loaded before any gate opens.
void require_staged_unwritten(const Recording& recording, std::span<const ListedTask> listed,
                              std::span<const Write> writes);

}  // namespace tw::cuda::detail
