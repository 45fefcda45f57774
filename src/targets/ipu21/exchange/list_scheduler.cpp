#include "targets/ipu21/exchange/list_scheduler.h"

#include <algorithm>
#include <limits>
#include <queue>
#include <utility>

#include "support/error.h"
#include "support/random.h"
#include "targets/ipu21/exchange/matching.h"

namespace tw::ipu::exchange {
namespace {

using Order = Strategy::Order;

constexpr ChannelId kNoChannel = -1;
constexpr Time kLongestPhase = Time{1} << 29;
/// Nothing that a message does, on any tile, is this far from its send.
constexpr Time kLongestInfluence = 512;
/// How many senders a channel compares at each step. More find smaller gaps, and take longer.
constexpr std::size_t kCandidates = 32;
/// A channel that cannot start within this many cycles lets earlier ones go first...
constexpr Time kPatience = 8;
/// ...but only so often in a row, or heavily contended listeners would take quadratic time.
constexpr int kMostDeferrals = 16;
/// For messages shorter than this, the cycles lost to clashing controls decide between senders.
constexpr std::int32_t kShortMessage = 64;
/// Booking a message longer than this ahead of its turn keeps too many others from a lane.
constexpr std::int32_t kLongMessage = 256;
/// Scores are in sixteenths of a cycle of gap.
constexpr std::int64_t kGapWeight = 16;

/// A lone listener chooses again after one part in this many of the words that it still awaits...
constexpr std::int64_t kTurnsLeft = 64;
/// ...but hears no fewer words than this at a time, since each turn takes a few instructions.
constexpr std::int64_t kShortestTurn = 40;

struct Channel {
  std::span<const Destination> listeners;
  std::vector<Batch> batches = {};      // Served from the back.
  std::vector<ChannelId> waiting = {};  // For this one to let go of a listener.
  bool queued = false;                  // In the agenda, or waiting.
  int deferrals = 0;
  std::int64_t words = 0;  // Left in its batches.
};

class ListScheduler {
 public:
  ListScheduler(const Workload& workload, const Strategy& strategy)
      : work_(workload),
        strategy_(strategy),
        messages_(workload.messages),
        blockers_(workload.messages.list.size()),
        release_(blockers_.size()),
        holder_(workload.senders.size(), kNoChannel) {
    for (const Dependency& dependency : work_.dependencies) ++blockers_[dependency.after];
    for (const Workload::Sender& sender : work_.senders) {
      tiles_.emplace_back(sender.reads, sender.main_drift, strategy.switch_bases && sender.mixed,
                          strategy.pointers);
      lanes_.push_back({sender.words});
    }
  }

  std::vector<TileSchedule> run() && {
    strategy_.order <= Order::kOpenChannels ? run_channels() : run_in_step();
    return std::move(tiles_);
  }

 private:
  void run_in_step() {
    using Entry = std::tuple<std::int64_t, std::int64_t, Address, MessageId>;
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
    const auto push = [&](MessageId id) {
      const Message& m = message(id);
      const int sign = strategy_.order == Order::kLongestFirst    ? -1
                       : strategy_.order == Order::kShortestFirst ? 1
                                                                  : 0;
      ready.emplace(-work_.chain_words[id], sign * m.words, m.address, id);
    };
    for (MessageId id = 0; id < blockers_.size(); ++id) {
      if (blockers_[id] == 0) push(id);
    }
    while (!ready.empty()) {
      const MessageId id = std::get<3>(ready.top());
      ready.pop();
      send(id, earliest_slot(id));
      for (const MessageId next : std::exchange(released_, {})) push(next);
    }
  }

  void run_channels() {
    form_batches();
    Rng rng(strategy_.seed);
    // Of channels that share listeners, the first to wake goes first.
    for (ChannelId id = 0; id < std::ssize(channels_); ++id)
      wake(id, strategy_.mixes ? static_cast<Time>(rng.integer(0, kLongestInfluence)) : 0);
    while (!agenda_.empty()) {
      const auto [time, id] = agenda_.top();
      agenda_.pop();
      if (strategy_.order == Order::kOpenChannels || acquire(id)) {
        if (is_matched(channels_[id]))
          advance_matched(id, time);
        else
          advance(id, time);
      }
      for (const MessageId next : std::exchange(released_, {})) {
        channels_[work_.channel_of[next]].batches.push_back(batch_of(next));
        wake(work_.channel_of[next], release_[next]);
      }
    }
  }

  TileSchedule& tile(Tile id) { return tiles_[index_of(id)]; }
  const Message& message(MessageId id) const { return messages_.list[id]; }
  std::span<const Destination> listeners(const Message& m) const {
    return messages_.destinations_of(m);
  }
  Width width(const Message& m) const {
    return strategy_.pair && m.pairable ? Width::kPaired : Width::kWord;
  }

  Batch batch_of(MessageId id) const {
    const Message& m = message(id);
    return {id, id + 1, m.source,
            static_cast<std::int16_t>(flight(m.source, listeners(m)[0].tile, Width::kWord)),
            m.words};
  }

  void form_batches() {
    for (MessageId id = 0; id < blockers_.size(); ++id) {
      if (work_.channel_of[id] == std::ssize(channels_))
        channels_.push_back({listeners(message(id))});
      if (blockers_[id] > 0) continue;
      std::vector<Batch>& batches = channels_.back().batches;
      if (batches.empty() || batches.back().end != id ||
          message(id - 1).source != message(id).source) {
        batches.push_back(batch_of(id));
      } else {
        ++batches.back().end;
        batches.back().words += message(id).words;
      }
      channels_.back().words += message(id).words;
    }
    Rng rng(strategy_.seed);
    for (Channel& channel : channels_) {
      std::vector<Batch>& batches = channel.batches;
      if (batches.empty()) continue;
      // Channels that share senders start at different ones, and neighbours stay together.
      std::ranges::reverse(batches);
      std::rotate(batches.begin(), batches.begin() + rng.integer(0, std::ssize(batches) - 1),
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
    const auto wanted = channels_[id].listeners;
    if (holder_[index_of(wanted[0].tile)] == id) return true;
    for (const Destination& to : wanted) {
      if (const ChannelId holder = holder_[index_of(to.tile)]; holder != kNoChannel) {
        channels_[holder].waiting.push_back(id);
        return false;
      }
    }
    for (const Destination& to : wanted) holder_[index_of(to.tile)] = id;
    return true;
  }

  void let_go(ChannelId id, Time time) {
    Channel& channel = channels_[id];
    channel.queued = false;
    for (const Destination& to : channel.listeners) holder_[index_of(to.tile)] = kNoChannel;
    for (const ChannelId other : channel.waiting) agenda_.emplace(time, other);
    channel.waiting.clear();
  }

  /// The first slot, from `slot` on, that the sender's lane and all hazards allow.
  Time first_free_slot(const Message& m, Time slot) {
    const Width w = width(m);
    for (Time before = -1; slot != before;) {
      before = slot = tile(m.source).first_send_slot(slot, m, w);
      if (w == Width::kPaired)
        slot = tile(partner_of(m.source)).first_free_lane(slot, items_of(m, w));
      for (const Destination& to : listeners(m)) slot += tile(to.tile).write_delay(slot, m, w, to);
    }
    return slot;
  }

  /// Clashes between controls may still push it a little later.
  Time earliest_slot(MessageId id) {
    const Message& m = message(id);
    Time slot = release_[id];
    for (const Destination& to : listeners(m))
      slot = std::max(slot, tile(to.tile).first_receive_slot(m, width(m), to.tile));
    return first_free_slot(m, slot);
  }

  Choice choose(const Channel& channel) {
    const Tile listener = channel.listeners[0].tile;
    const std::size_t candidates = std::min(channel.batches.size(), kCandidates);
    // A gap before a multicast is lost on every listener, which outweighs one sender's backlog.
    const int load_weight = channel.listeners.size() == 1 ? strategy_.load_weight : 0;
    Choice best;
    for (std::size_t tried = 0; tried < candidates; ++tried) {
      const std::size_t batch = channel.batches.size() - 1 - tried;
      const MessageId id = channel.batches[batch].next;
      const Message& m = message(id);
      const std::int64_t urgency =
          lanes_[index_of(m.source)].words * load_weight + kGapWeight * work_.chain_words[id];
      const auto score = [&](Time slot) {
        return kGapWeight * (slot + route(m.source, listener).to_mux) - urgency;
      };
      Time slot = earliest_slot(id);
      if (score(slot) >= best.score) continue;
      if (m.words < kShortMessage) {
        slot = reserve_from(m, slot);
        cancel(m, m.destination_count);
      }
      if (score(slot) < best.score) best = {batch, slot, score(slot)};
    }
    return best;
  }

  bool is_matched(const Channel& channel) const {
    return strategy_.matches && channel.listeners.size() == 1 && work_.dependencies.empty();
  }

  Choice match(const Channel& channel) {
    const Tile listener = channel.listeners[0].tile;
    const Matching matching(lanes_, tile(listener).first_write(listener), strategy_.load_weight);
    Choice best;
    for (const Choice& finalist : matching.shortlist(channel.batches)) {
      if (finalist.score >= best.score) break;
      const Batch& batch = channel.batches[finalist.batch];
      const Message& m = message(batch.next);
      const Time slot = reserve_from(m, earliest_slot(batch.next));
      cancel(m, m.destination_count);
      const std::int64_t score = matching.score(batch, slot);
      if (score < best.score) best = {finalist.batch, slot, score};
    }
    return best;
  }

  /// Sends the first `words` of a message that has one listener, and leaves the rest.
  Time send_part(MessageId id, std::int32_t words, Time slot) {
    Message& m = messages_.list[id];
    const std::int32_t rest = std::exchange(m.words, words) - words;
    const Time end = send(id, slot);
    m.words = rest;
    m.address += words * kWordBytes;
    messages_.destinations[m.first_destination].address += words * kWordBytes;
    return end;
  }

  void advance_matched(ChannelId id, Time now) {
    Channel& channel = channels_[id];
    const Choice choice = match(channel);
    Batch& batch = channel.batches[choice.batch];
    std::int64_t turn = std::max(channel.words / kTurnsLeft, kShortestTurn);
    Time end = choice.slot;
    for (Time slot = end; slot == end;) {
      const std::int32_t whole = message(batch.next).words;
      // Each part of a moving message would need a patch of its own.
      const bool moves = message(batch.next).drift != Transfer::kStationary;
      const auto words = static_cast<std::int32_t>(
          moves || whole < turn + kShortestTurn ? whole : std::max(turn, kShortestTurn));
      end = send_part(batch.next, words, slot);
      if (words == whole) ++batch.next;
      for (std::int64_t* left : {&turn, &batch.words, &channel.words}) *left -= words;
      if (batch.words == 0 || turn <= 0) break;
      slot = std::max(end, earliest_slot(batch.next));
    }
    if (batch.words == 0) channel.batches.erase(channel.batches.begin() + choice.batch);
    if (channel.batches.empty()) return let_go(id, std::max(now, end));
    agenda_.emplace(std::max(now, end), id);
  }

  bool are_busy(const Channel& channel, const Choice& choice, Time until) {
    const Message& m = message(channel.batches[choice.batch].next);
    return std::ranges::any_of(listeners(m), [&](const Destination& to) {
      return tile(to.tile).first_receive_slot(m, width(m), to.tile) > until;
    });
  }

  void advance(ChannelId id, Time now) {
    Channel& channel = channels_[id];
    const Choice choice = choose(channel);
    // Matched listeners leave no gap in a sender's lane, so a short message would wait in vain.
    // But where its listeners are busy, booking it now would hold up their other channels, and
    // those the next: halos form such a chain across the whole chip.
    const bool waits = !is_matched(channels_.back()) ||
                       are_busy(channel, choice, now + kLongMessage) ||
                       message(channel.batches[choice.batch].next).words > kLongMessage;
    if (waits && choice.slot > now + kPatience && ++channel.deferrals <= kMostDeferrals) {
      agenda_.emplace(choice.slot, id);
      return;
    }
    channel.deferrals = 0;
    Batch batch = channel.batches[choice.batch];
    channel.batches.erase(channel.batches.begin() + choice.batch);
    // A sender keeps its turn while its messages follow each other without a gap: that needs no
    // mux.
    Time end = send(batch.next++, choice.slot);
    for (; batch.next < batch.end && !strategy_.mixes; ++batch.next) {
      const Time slot = earliest_slot(batch.next);
      if (slot > end) break;
      end = send(batch.next, slot);
    }
    if (batch.next < batch.end)
      channel.batches.insert(strategy_.mixes ? channel.batches.begin() : channel.batches.end(),
                             batch);
    if (channel.batches.empty()) return let_go(id, std::max(now, end));
    agenda_.emplace(std::max(now, end), id);
  }

  /// Sends a message as soon after `slot` as it can be, and returns when its send ends.
  Time send(MessageId id, Time slot) {
    const Message& m = message(id);
    const Width w = width(m);
    slot = reserve_from(m, slot);
    require(slot < kLongestPhase, "it would last past the limit of {} cycles", kLongestPhase);
    tile(m.source).confirm_send(slot, m, w);
    if (w == Width::kPaired) tile(partner_of(m.source)).lend_lane(slot, items_of(m, w));
    for (const Destination& to : listeners(m)) tile(to.tile).confirm_receive(slot, m, w, to);
    Lane& lane = lanes_[index_of(m.source)];
    lane = {lane.words - m.words, std::max(lane.end, slot + items_of(m, w))};
    last_send_end_ = std::max(last_send_end_, slot + items_of(m, w));
    release_dependents(id, slot + items_of(m, w));
    return slot + items_of(m, w);
  }

  bool try_reserve(const Message& m, Time slot) {
    const auto all = listeners(m);
    std::size_t reserved = 0;
    if (tile(m.source).reserve_send(slot, m, width(m))) {
      while (reserved < all.size() &&
             tile(all[reserved].tile).reserve_receive(slot, m, width(m), all[reserved]))
        ++reserved;
      if (reserved == all.size()) return true;
    }
    cancel(m, reserved + 1);
    return false;
  }

  void cancel(const Message& m, std::size_t listeners_reached) {
    tile(m.source).cancel();
    for (const Destination& to : listeners(m).first(listeners_reached)) tile(to.tile).cancel();
  }

  Time reserve_from(const Message& m, Time slot) {
    const Time all_clear = std::max(slot, last_send_end_) + kLongestInfluence;
    while (!try_reserve(m, slot)) {
      invariant(slot < all_clear, "{} words from tile {} clash with their own controls", m.words,
                index_of(m.source));
      slot = first_free_slot(m, slot + 1);
    }
    return slot;
  }

  void release_dependents(MessageId id, Time send_end) {
    const auto& all = work_.dependencies;
    for (auto d = std::ranges::lower_bound(all, id, {}, &Dependency::before);
         d != all.end() && d->before == id; ++d) {
      const Time settles =
          flight(message(id).source, message(d->after).source, width(message(id))) - 1 +
          kWriteSettles;
      release_[d->after] = std::max(release_[d->after], send_end + (d->reads_result ? settles : 0));
      if (--blockers_[d->after] == 0) released_.push_back(d->after);
    }
  }

  const Workload& work_;
  Strategy strategy_;
  Messages messages_;          // What is left of each.
  std::vector<int> blockers_;  // For each message, its dependencies that are not yet scheduled.
  std::vector<Time> release_;  // For each message, the first slot that those allow.
  std::vector<MessageId> released_;  // No longer blocked, and not yet queued.
  std::vector<Channel> channels_;
  std::vector<TileSchedule> tiles_;
  std::vector<ChannelId> holder_;  // For each tile.
  std::vector<Lane> lanes_;        // Likewise.
  Time last_send_end_ = 0;
  using Turn = std::pair<Time, ChannelId>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> agenda_;
};

}  // namespace

std::vector<TileSchedule> list_schedule(const Workload& workload, const Strategy& strategy) {
  return ListScheduler(workload, strategy).run();
}

}  // namespace tw::ipu::exchange
