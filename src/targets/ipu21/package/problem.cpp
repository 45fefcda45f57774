#include "targets/ipu21/package/problem.h"

#include <algorithm>

#include "support/error.h"

namespace tw::ipu {
namespace {

void check_transfer(const Traffic& traffic, const Transfer& transfer, const Target& target) {
  const int tiles = target.tiles;
  const auto check_range = [&](const char* role, Tile tile, Address address) {
    require(static_cast<int>(tile) < tiles, "{} tile {} is not among the {} tiles", role,
            index_of(tile), tiles);
    require(target.machine.in_sram(address, std::int64_t{transfer.words} * kWordBytes),
            "{} words at {} address {:#x} leave SRAM", transfer.words, role, address);
    require(address % (transfer.paired ? 8 : kWordBytes) == 0, "{} address {:#x} is misaligned",
            role, address);
  };
  require(transfer.words > 0, "it has no words");
  require(!transfer.paired || transfer.words % 2 == 0,
          "a paired transfer needs an even number of words");
  require(transfer.destination_count > 0, "it has no destination");
  require(std::uint64_t{transfer.first_destination} + transfer.destination_count <=
                  traffic.destinations.size() &&
              transfer.drift >= Transfer::kStationary &&
              transfer.drift < std::ssize(traffic.drifts),
          "it refers past the phase's tables");
  const bool moves = transfer.drift != Transfer::kStationary;
  require(!moves || std::ssize(traffic.drifts[transfer.drift]) == traffic.iterations,
          "it needs 1 or {} source addresses", traffic.iterations);
  for (int iteration = 0; iteration < (moves ? traffic.iterations : 1); ++iteration) {
    check_range("source", transfer.source, traffic.source_address(transfer, iteration));
  }
  for (const Destination& to : traffic.destinations_of(transfer))
    check_range("destination", to.tile, to.address);
}

}  // namespace

std::int32_t Traffic::intern(const std::vector<std::int32_t>& drift) {
  if (std::ranges::all_of(drift, [](std::int32_t bytes) { return bytes == 0; }))
    return Transfer::kStationary;
  // Only recent entries are searched, so that a phase of all-different drifts stays linear.
  constexpr std::int64_t kRecent = 16;
  for (auto i = std::max<std::int64_t>(0, std::ssize(drifts) - kRecent); i < std::ssize(drifts);
       ++i) {
    if (drifts[i] == drift) return static_cast<std::int32_t>(i);
  }
  drifts.push_back(drift);
  return static_cast<std::int32_t>(drifts.size() - 1);
}

void check(const Traffic& traffic, const Target& target) {
  for (std::size_t i = 0; i < traffic.transfers.size(); ++i) {
    in_context([&] { return fmt::format("phase {}, transfer {}", traffic.phase, i); },
               [&] { check_transfer(traffic, traffic.transfers[i], target); });
  }
}

}  // namespace tw::ipu
