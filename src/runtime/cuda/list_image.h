#pragma once

#include "runtime/cuda/listing.h"

namespace tw::cuda::detail {

/// The tables of a ListLaunch, on the host.
struct ListImage {
  std::vector<List> lists;
  std::vector<std::byte> records;
  std::vector<std::uint32_t> spilled_doorbells;
  std::vector<StagedLoad> loads;
  std::uint32_t gates = 0;
};

ListImage lay_out_lists(const Recording& recording, std::span<const ListedTask> listed,
                        std::uint32_t workers);

}  // namespace tw::cuda::detail
