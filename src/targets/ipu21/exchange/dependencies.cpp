#include <algorithm>
#include <map>
#include <optional>

#include "targets/ipu21/exchange/messages.h"

namespace tw::ipu::exchange {
namespace {

struct Touch {
  Address start;
  Address end;
  std::uint32_t message;
  bool writes;
};

/// Tells quickly that a tile has no dependencies, as most have none.
class OverlapFilter {
 public:
  bool any_write_overlaps(const std::vector<Touch>& touches) {
    bool found = false;
    for (const Touch& t : touches) {
      if (t.writes)
        for_each_block(t, [&](std::uint64_t& block, std::uint64_t bits) {
          found |= (block & bits) != 0;
          block |= bits;
        });
    }
    for (const Touch& t : touches) {
      if (!t.writes)
        for_each_block(t, [&](const std::uint64_t& block, std::uint64_t bits) {
          found |= (block & bits) != 0;
        });
    }
    for (const Touch& t : touches) {
      if (t.writes) for_each_block(t, [](std::uint64_t& block, std::uint64_t) { block = 0; });
    }
    return found;
  }

 private:
  template <class Visit>
  void for_each_block(const Touch& touch, Visit visit) {
    const Address end = touch.end / kWordBytes;
    for (Address word = touch.start / kWordBytes, count = 0; word < end; word += count) {
      count = std::min(end - word, 64 - word % 64);
      visit(written_[word / 64], ~std::uint64_t{0} >> (64 - count) << word % 64);
    }
  }

  std::vector<std::uint64_t> written_ =
      std::vector<std::uint64_t>(kAddressLimit / kWordBytes / 64);  // A bit for each word.
};

/// `touches` are one tile's, in program order.
void add_dependencies(const std::vector<Touch>& touches, std::vector<Dependency>& dependencies) {
  struct History {
    std::optional<std::uint32_t> writer;
    std::vector<std::uint32_t> readers;  // Since that write.
  };
  std::map<Address, History> spans{{0, {}}};  // Each lasts until the next.
  const auto split = [&](Address at) {
    return spans.emplace(at, std::prev(spans.upper_bound(at))->second).first;
  };
  for (const Touch& touch : touches) {
    const auto depend = [&](std::uint32_t before, bool reads_result) {
      if (before != touch.message) dependencies.push_back({before, touch.message, reads_result});
    };
    const auto first = split(touch.start);
    const auto last = split(touch.end);
    for (auto span = first; span != last; ++span) {
      History& history = span->second;
      if (history.writer) depend(*history.writer, !touch.writes);
      if (touch.writes) {
        for (const std::uint32_t reader : history.readers) depend(reader, false);
      } else {
        history.readers.push_back(touch.message);
      }
    }
    if (!touch.writes) continue;
    first->second = {touch.message, {}};
    spans.erase(std::next(first), last);
  }
}

}  // namespace

std::vector<Dependency> find_dependencies(const Messages& messages, const Traffic& traffic,
                                          int tiles) {
  std::vector<std::vector<Touch>> touches(tiles);
  for (std::uint32_t id = 0; id < messages.list.size(); ++id) {
    const Message& message = messages.list[id];
    const auto touch = [&](Tile tile, Address address, bool writes) {
      touches[index_of(tile)].push_back(
          {address, address + message.words * kWordBytes, id, writes});
    };
    if (message.drift == Transfer::kStationary) {
      touch(message.source, message.address, false);
    } else {
      for (const std::int32_t moved : traffic.drifts[message.drift])
        touch(message.source, message.address + moved, false);
    }
    for (const Destination& to : messages.destinations_of(message))
      touch(to.tile, to.address, true);
  }
  std::vector<Dependency> dependencies;
  OverlapFilter filter;
  for (const std::vector<Touch>& tile : touches) {
    if (filter.any_write_overlaps(tile)) add_dependencies(tile, dependencies);
  }
  std::ranges::sort(dependencies);
  dependencies.erase(std::unique(dependencies.begin(), dependencies.end()), dependencies.end());
  return dependencies;
}

}  // namespace tw::ipu::exchange
