// Messages with the same listeners form a channel. A channel keeps its listeners to itself until
// it has nothing left to send, because a multicast needs all of them free at once, and taking turns
// with an overlapping channel would stall both. Channels advance in order of time, each taking the
// sender that can start soonest.

#include "ipu/exchange/scheduler.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <queue>
#include <unordered_map>

#include "ipu/exchange/encode_row.h"
#include "support/error.h"
#include "support/parallel.h"

namespace tw::ipu::exchange {
namespace {

using MessageId = std::uint32_t;
using ChannelId = std::int32_t;

constexpr ChannelId kNoChannel = -1;
constexpr Time kLongestPhase = Time{1} << 29;
/// How many senders a channel compares at each step. More find smaller gaps, and take longer.
constexpr std::size_t kUnicastCandidates = 32;
constexpr std::size_t kMulticastCandidates = 6;

/// Messages of one sender on one channel, in order of address: a range of Scheduler::queue_.
struct Batch {
  std::uint32_t next;
  std::uint32_t end;
};

struct Channel {
  std::span<const Destination> listeners;
  std::int64_t words = 0;
  std::vector<Batch> batches = {};      // Served from the back.
  std::vector<ChannelId> waiting = {};  // For this one to let go of a listener.
  bool queued = false;                  // In the agenda, or waiting.
};

class Scheduler {
 public:
  Scheduler(const Traffic& traffic, int tiles)
      : traffic_(traffic),
        messages_(make_messages(traffic)),
        dependencies_(find_dependencies(messages_, traffic, tiles)),
        blockers_(messages_.list.size()),
        release_(messages_.list.size()),
        tiles_(tiles),
        holder_(tiles, kNoChannel),
        words_to_send_(tiles) {
    for (const Dependency& dependency : dependencies_) ++blockers_[dependency.after];
    for (const Message& message : messages_.list) {
      tile(message.source).expect_reads(message.reads);
      words_to_send_[index_of(message.source)] += message.words;
    }
    form_channels();
    form_batches();
  }

  ScheduledPhase run() && {
    for (ChannelId id = 0; id < std::ssize(channels_); ++id) wake(id, 0);
    while (!agenda_.empty()) {
      const auto [time, id] = agenda_.top();
      agenda_.pop();
      if (acquire(id)) advance(id, time);
    }
    ScheduledPhase result{PhaseRows(tiles_.size())};
    parallel_for(std::ssize(tiles_),
                 [&](std::int64_t i) { result.rows[i] = encode_row(tiles_[i], traffic_); });
    for (const TileSchedule& schedule : tiles_)
      result.horizon = std::max(result.horizon, schedule.end());
    return result;
  }

 private:
  TileSchedule& tile(Tile id) { return tiles_[index_of(id)]; }

  /// Numbers the channels so that the widest, which are the hardest to start, come first.
  void form_channels() {
    std::unordered_map<std::u16string, ChannelId> known;
    std::vector<Channel> found;
    std::u16string key;
    for (const Message& message : messages_.list) {
      key.clear();
      for (const Destination& to : messages_.destinations_of(message))
        key.push_back(static_cast<char16_t>(to.tile));
      const auto [entry, fresh] = known.try_emplace(key, found.size());
      if (fresh) found.push_back({messages_.destinations_of(message)});
      found[entry->second].words += message.words;
      channel_of_.push_back(entry->second);
    }
    std::vector<ChannelId> order(found.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](ChannelId id) {
      return std::pair(found[id].listeners.size(), found[id].words);
    });
    std::vector<ChannelId> renumbered(found.size());
    for (const ChannelId id : order) {
      renumbered[id] = static_cast<ChannelId>(channels_.size());
      channels_.push_back(found[id]);
    }
    for (ChannelId& id : channel_of_) id = renumbered[id];
  }

  void form_batches() {
    for (MessageId id = 0; id < messages_.list.size(); ++id) {
      if (blockers_[id] == 0) queue_.push_back(id);
    }
    const auto batch_key = [&](MessageId id) {
      return std::pair(channel_of_[id], messages_.list[id].source);
    };
    std::ranges::stable_sort(queue_, {}, [&](MessageId id) {
      return std::pair(batch_key(id), messages_.list[id].address);
    });
    for (std::uint32_t i = 0; i < queue_.size(); ++i) {
      std::vector<Batch>& batches = channels_[channel_of_[queue_[i]]].batches;
      if (i == 0 || batch_key(queue_[i]) != batch_key(queue_[i - 1])) batches.push_back({i, i});
      ++batches.back().end;
    }
    // Channels that share senders start at different ones.
    for (std::size_t id = 0; id < channels_.size(); ++id) {
      std::vector<Batch>& batches = channels_[id].batches;
      constexpr std::uint32_t kGoldenRatio = 0x9E3779B9;
      const std::uint64_t fraction = static_cast<std::uint32_t>(id * kGoldenRatio);
      std::rotate(batches.begin(), batches.begin() + (fraction * batches.size() >> 32),
                  batches.end());
    }
  }

  void wake(ChannelId id, Time time) {
    Channel& channel = channels_[id];
    if (channel.queued || channel.batches.empty()) return;
    channel.queued = true;
    agenda_.emplace(time, id);
  }

  /// Takes all the channel's listeners, or leaves it waiting for the channel that has one.
  bool acquire(ChannelId id) {
    const auto listeners = channels_[id].listeners;
    if (holder_[index_of(listeners[0].tile)] == id) return true;
    for (const Destination& to : listeners) {
      if (const ChannelId holder = holder_[index_of(to.tile)]; holder != kNoChannel) {
        channels_[holder].waiting.push_back(id);
        return false;
      }
    }
    for (const Destination& to : listeners) holder_[index_of(to.tile)] = id;
    return true;
  }

  void let_go(ChannelId id, Time time) {
    Channel& channel = channels_[id];
    channel.queued = false;
    for (const Destination& to : channel.listeners) holder_[index_of(to.tile)] = kNoChannel;
    for (const ChannelId other : channel.waiting) agenda_.emplace(time, other);
    channel.waiting.clear();
  }

  /// The first slot that the lanes allow. Controls and hazards at the listeners may push it later.
  Time earliest_slot(MessageId id) {
    const Message& message = messages_.list[id];
    Time slot = release_[id];
    for (const Destination& to : messages_.destinations_of(message)) {
      slot = std::max(slot, tile(to.tile).mux_free() - route(message.source, to.tile).to_mux);
    }
    return tile(message.source).first_send_slot(slot, message);
  }

  struct Choice {
    std::size_t batch = 0;
    Time slot = 0;
    Time gap = std::numeric_limits<Time>::max();  // How long the first listener waits for it.
  };

  Choice choose(const Channel& channel) {
    const Tile listener = channel.listeners[0].tile;
    const std::size_t candidates =
        std::min(channel.batches.size(),
                 channel.listeners.size() == 1 ? kUnicastCandidates : kMulticastCandidates);
    Choice best;
    std::int64_t best_load = 0;
    for (std::size_t tried = 0; tried < candidates; ++tried) {
      const std::size_t batch = channel.batches.size() - 1 - tried;
      const MessageId id = queue_[channel.batches[batch].next];
      const Tile source = messages_.list[id].source;
      const Time slot = earliest_slot(id);
      const Time gap = slot + route(source, listener).to_mux - tile(listener).mux_free();
      const std::int64_t load = words_to_send_[index_of(source)];
      if (gap < best.gap || (gap == best.gap && load > best_load)) {
        best = {batch, slot, gap};
        best_load = load;
      }
    }
    return best;
  }

  void advance(ChannelId id, Time now) {
    Channel& channel = channels_[id];
    const Choice choice = choose(channel);
    Batch batch = channel.batches[choice.batch];
    channel.batches.erase(channel.batches.begin() + choice.batch);
    // A sender keeps its turn while its messages follow each other closely: that needs no mux.
    Time end = send(queue_[batch.next++], choice.slot);
    for (; batch.next < batch.end; ++batch.next) {
      const Time slot = earliest_slot(queue_[batch.next]);
      if (slot > end) break;
      end = send(queue_[batch.next], slot);
    }
    if (batch.next < batch.end) channel.batches.push_back(batch);
    if (channel.batches.empty()) return let_go(id, std::max(now, end));
    agenda_.emplace(std::max(now, end), id);
  }

  /// Sends a message as soon after `slot` as it can be, and returns when its send ends.
  Time send(MessageId id, Time slot) {
    const Message& message = messages_.list[id];
    for (Time delay = try_reserve(message, slot); delay > 0; delay = try_reserve(message, slot)) {
      slot = tile(message.source).first_send_slot(slot + delay, message);
    }
    require(slot < kLongestPhase, "phase {} would last past the limit of {} cycles", traffic_.phase,
            kLongestPhase);
    tile(message.source).confirm_send(slot, message);
    for (const Destination& to : messages_.destinations_of(message)) {
      const Time mux_time = slot + route(message.source, to.tile).to_mux;
      tile(to.tile).confirm_receive(mux_time, mux_time + mux_to_write(to.tile), message,
                                    to.address);
    }
    words_to_send_[index_of(message.source)] -= message.words;
    release_dependents(id, slot + message.words);
    return slot + message.words;
  }

  /// Returns 0 if every tile has reserved its part, or else how much later to try again.
  Time try_reserve(const Message& message, Time slot) {
    if (!tile(message.source).reserve_send(slot, message)) return 1;
    const auto listeners = messages_.destinations_of(message);
    for (std::size_t i = 0; i < listeners.size(); ++i) {
      const auto [id, address] = listeners[i];
      const Time mux_time = slot + route(message.source, id).to_mux;
      const Time write_time = mux_time + mux_to_write(id);
      const Time hazard = tile(id).write_delay(write_time, message.words,
                                               elements_of(address, message.words * kWordBytes));
      if (hazard == 0 && tile(id).reserve_receive(mux_time, write_time, message, address)) continue;
      tile(message.source).cancel();
      for (const Destination& reserved : listeners.first(i + 1)) tile(reserved.tile).cancel();
      return std::max(hazard, 1);
    }
    return 0;
  }

  void release_dependents(MessageId id, Time send_end) {
    for (auto d = std::ranges::lower_bound(dependencies_, id, {}, &Dependency::before);
         d != dependencies_.end() && d->before == id; ++d) {
      const Tile relay = messages_.list[d->after].source;
      const Time settles =
          route(messages_.list[id].source, relay).to_mux + mux_to_write(relay) - 1 + kWriteSettles;
      release_[d->after] = std::max(release_[d->after], send_end + (d->reads_result ? settles : 0));
      if (--blockers_[d->after] > 0) continue;
      const auto position = static_cast<std::uint32_t>(queue_.size());
      queue_.push_back(d->after);
      channels_[channel_of_[d->after]].batches.push_back({position, position + 1});
      wake(channel_of_[d->after], release_[d->after]);
    }
  }

  const Traffic& traffic_;
  Messages messages_;
  std::vector<Dependency> dependencies_;
  std::vector<int> blockers_;  // For each message, its dependencies that are not yet scheduled.
  std::vector<Time> release_;  // For each message, the first slot that those allow.
  std::vector<ChannelId> channel_of_;
  std::vector<MessageId> queue_;
  std::vector<Channel> channels_;
  std::vector<TileSchedule> tiles_;
  std::vector<ChannelId> holder_;  // For each tile.
  std::vector<std::int64_t> words_to_send_;
  using Turn = std::pair<Time, ChannelId>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> agenda_;
};

}  // namespace

ScheduledPhase schedule_phase(const Traffic& traffic, int tiles) {
  return Scheduler(traffic, tiles).run();
}

}  // namespace tw::ipu::exchange
