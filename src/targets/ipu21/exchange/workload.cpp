#include "targets/ipu21/exchange/workload.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <unordered_map>

namespace tw::ipu::exchange {
namespace {

std::vector<ChannelId> find_channels(const Messages& messages) {
  struct Found {
    std::u16string listeners;
    std::int64_t words = 0;
  };
  std::unordered_map<std::u16string, ChannelId> known;
  std::vector<Found> found;
  std::vector<ChannelId> channel_of;
  std::u16string key;
  for (const Message& message : messages.list) {
    key.clear();
    for (const Destination& to : messages.destinations_of(message))
      key.push_back(static_cast<char16_t>(to.tile));
    const auto [entry, fresh] = known.try_emplace(key, found.size());
    if (fresh) found.push_back({key});
    found[entry->second].words += message.words;
    channel_of.push_back(entry->second);
  }
  std::vector<ChannelId> order(found.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](ChannelId id) {
    return std::tuple(-std::ssize(found[id].listeners), -found[id].words,
                      std::u16string_view(found[id].listeners));
  });
  std::vector<ChannelId> rank(found.size());
  for (std::size_t i = 0; i < order.size(); ++i) rank[order[i]] = static_cast<ChannelId>(i);
  for (ChannelId& id : channel_of) id = rank[id];
  return channel_of;
}

void describe_lanes(const Traffic& traffic, Workload& workload) {
  std::vector<std::int64_t> received(workload.senders.size());
  std::vector<std::int64_t> items_in(received.size());
  std::vector<std::int64_t> items_out(received.size());
  std::vector<std::map<std::int32_t, std::int64_t>> words_by_drift(workload.senders.size());
  for (const Message& message : workload.messages.list) {
    Workload::Sender& sender = workload.senders[index_of(message.source)];
    sender.words += message.words;
    sender.reads |= message.reads;
    if (message.drift != Transfer::kStationary)
      words_by_drift[index_of(message.source)][message.drift] += message.words;
    const std::int64_t items = message.pairable ? message.words / 2 : message.words;
    items_out[index_of(message.source)] += items;
    for (const Destination& to : workload.messages.destinations_of(message)) {
      received[index_of(to.tile)] += message.words;
      items_in[index_of(to.tile)] += items;
    }
    workload.any_pairable |= message.pairable;
  }
  for (std::size_t tile = 0; tile < received.size(); ++tile) {
    Workload::Sender& sender = workload.senders[tile];
    workload.busiest_lane = std::max({workload.busiest_lane, sender.words, received[tile]});
    workload.busiest_paired_lane =
        std::max({workload.busiest_paired_lane, items_out[tile], items_in[tile]});
    if (words_by_drift[tile].empty()) continue;
    const auto main = std::ranges::max_element(words_by_drift[tile], {}, [&](const auto& entry) {
      return std::tie(entry.second, traffic.drifts[entry.first]);
    });
    sender.main_drift = main->first;
    sender.mixed = main->second < sender.words;
  }
}

}  // namespace

Workload make_workload(const Traffic& traffic, int tiles) {
  const Messages listed = make_messages(traffic, tiles);
  const std::vector<ChannelId> channel_of = find_channels(listed);
  Workload workload;
  workload.dependencies = find_dependencies(listed, traffic, tiles);
  std::vector<std::int64_t> chain_words(listed.list.size());
  for (auto d = workload.dependencies.rbegin(); d != workload.dependencies.rend(); ++d) {
    chain_words[d->before] =
        std::max(chain_words[d->before], chain_words[d->after] + listed.list[d->after].words);
  }

  // Messages that tie here write the same words, so their order is a dependency.
  using Key = std::tuple<ChannelId, Tile, Address, Address, MessageId>;
  std::vector<Key> order;
  order.reserve(listed.list.size());
  for (MessageId id = 0; id < listed.list.size(); ++id) {
    const Message& m = listed.list[id];
    order.emplace_back(channel_of[id], m.source, m.address,
                       listed.destinations[m.first_destination].address, id);
  }
  std::ranges::sort(order);
  std::vector<MessageId> renumbered(order.size());
  workload.messages.destinations.reserve(listed.destinations.size());
  for (const Key& key : order) {
    const MessageId id = std::get<4>(key);
    renumbered[id] = workload.messages.list.size();
    workload.messages.list.emplace_back(listed.list[id]).first_destination =
        workload.messages.destinations.size();
    std::ranges::copy(listed.destinations_of(listed.list[id]),
                      std::back_inserter(workload.messages.destinations));
    workload.channel_of.push_back(channel_of[id]);
    workload.chain_words.push_back(chain_words[id]);
  }
  for (Dependency& d : workload.dependencies)
    d = {renumbered[d.before], renumbered[d.after], d.reads_result};
  std::ranges::sort(workload.dependencies);

  workload.senders.resize(tiles);
  describe_lanes(traffic, workload);
  return workload;
}

}  // namespace tw::ipu::exchange
