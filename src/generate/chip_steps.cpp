#include "generate/chip_steps.h"

#include <algorithm>

#include "driver/ipu21/compile_job.h"

namespace tw::generate {
namespace {

using Rows = driver::IpuDecoder::Rows;

/// A reply that may be very long gets room for so many tokens at first, since most end early.
constexpr std::int64_t kRoomForReply = 2048;
/// Positions reach the chip in float32.
constexpr std::int64_t kLargestCapacity = 1 << 24;

}  // namespace

ChipSteps::ChipSteps(std::shared_ptr<graph::Decoder> decoder, NamedTensors weights,
                     const driver::Options& options, std::int64_t cache_tokens,
                     std::optional<std::int64_t> context)
    : decoder_(std::move(decoder), std::move(weights), options),
      cache_tokens_(cache_tokens),
      context_(std::min(context.value_or(kLargestCapacity), kLargestCapacity)),
      most_sequences_(driver::kMostChipSequences) {}

void ChipSteps::make_room(std::span<Request* const> ready, const Poll& poll) {
  const ipu::CacheSize present = decoder_.cache();
  std::int64_t needed = 0;
  std::int64_t wanted = 0;
  for (const Request* request : ready) {
    const std::int64_t most = request->length() + std::min(request->tokens_left(), kRoomForReply);
    // A reply that is under way moves to a larger cache only once it has filled this one.
    needed = std::max(needed, request->has_begun_reply() ? request->length() : most - 1);
    wanted = std::max(wanted, most);
  }
  // Each compile takes long, so a cache that has to grow at least doubles.
  const auto grown = [](std::int64_t now, std::int64_t needs, std::int64_t wants,
                        std::int64_t limit) {
    return static_cast<std::int32_t>(
        std::min(needs <= now ? now : std::max(wants, 2 * now), limit));
  };
  ipu::CacheSize cache{
      grown(present.sequences, std::ssize(ready), std::ssize(ready), most_sequences_),
      grown(present.capacity, needed,
            cache_tokens_ > 0 ? cache_tokens_ : std::max<std::int64_t>(wanted, 1),
            std::min(context_, cache_tokens_ > 0 ? cache_tokens_ : context_))};
  while (cache != decoder_.cache() && !ready.empty()) {
    try {
      decoder_.compile(cache, poll);
      places_.assign(cache.sequences, {});
    } catch (const ipu::mid::DoesNotFit&) {
      const bool has_spare_tokens =
          cache_tokens_ == 0 && cache.capacity > std::max<std::int64_t>(wanted, present.capacity);
      if (!has_spare_tokens && cache.sequences == 1) throw;
      if (has_spare_tokens) {
        cache.capacity =
            static_cast<std::int32_t>(std::max<std::int64_t>(wanted, present.capacity));
      } else {
        most_sequences_ = cache.sequences /= 2;  // The others wait for their turn.
      }
    }
  }
}

std::size_t ChipSteps::place_of(const Request& request) const {
  return std::ranges::find(places_, request.id(), &Place::owner) - places_.begin();
}

std::vector<Slot> ChipSteps::give_places(std::span<Request* const> ready, const Requests& all) {
  const auto is_held_by = [](const Place& place, const auto& requests) {
    return std::ranges::any_of(requests,
                               [&](const auto& request) { return request->id() == place.owner; });
  };
  std::vector<Slot> slots;
  for (Request* request : ready) {
    const TokenSpan known = request->text().first(request->next_row());
    std::size_t own = place_of(*request);
    if (own == places_.size()) {
      // A free place before a paused request's, and then the one that has the most of this text.
      const auto merit = [&](const Place& place) {
        return std::tuple(!is_held_by(place, ready), !is_held_by(place, all),
                          common_prefix(place.tokens, known), -std::ssize(place.tokens));
      };
      const auto best = std::ranges::max_element(places_, {}, merit);
      if (is_held_by(*best, ready)) continue;
      best->owner = request->id();
      own = best - places_.begin();
    }
    Tokens& held = places_[own].tokens;
    held.resize(common_prefix(held, known));
    const std::int64_t first = std::ssize(held);
    slots.push_back({request, first, request->next_row() + 1,
                     request->has_begun_reply() && first == request->next_row()});
  }
  return slots;
}

std::vector<Rows> ChipSteps::missing(std::span<const Slot> slots, std::int64_t back,
                                     std::int64_t most) const {
  std::vector<Rows> rows(places_.size());
  for (const Slot& slot : slots) {
    const std::size_t place = place_of(*slot.request);
    const std::int64_t first = std::ssize(places_[place].tokens);
    rows[place] = {slot.request->text().subspan(first, std::min(most, slot.end - back - first)),
                   first};
  }
  return rows;
}

void ChipSteps::note_added(std::span<const Rows> rows) {
  for (std::size_t i = 0; i < rows.size(); ++i)
    places_[i].tokens.insert(places_[i].tokens.end(), rows[i].tokens.begin(), rows[i].tokens.end());
}

Tokens ChipSteps::run(std::span<const Slot> slots, const Poll& poll) {
  const ipu::Cycles step_cycles = decoder_.step_timing().total;
  logits_.reset();
  for (;;) {
    std::vector<Rows> rows = missing(slots, 1, decoder_.chunk_tokens());
    const auto longest = std::ssize(
        std::ranges::max(rows, {}, [](const Rows& own) { return own.tokens.size(); }).tokens);
    if (longest == 0) break;
    // A few last tokens take fewer cycles as steps than as a whole chunk.
    if (longest * step_cycles < decoder_.chunk_cycles()) {
      rows = missing(slots, 1, 1);
      decoder_.run_step(rows, poll);
      prefill_cycles_ += step_cycles;
    } else {
      decoder_.run_prompt(rows, poll);
      prefill_cycles_ += decoder_.chunk_cycles();
    }
    note_added(rows);
  }
  const std::vector<Rows> last = missing(slots, 0, 1);
  const Tokens by_place = decoder_.run_step(last, poll);
  note_added(last);
  if (!std::ranges::all_of(slots, &Slot::decodes)) prefill_cycles_ += step_cycles;
  Tokens chosen;
  for (const Slot& slot : slots) chosen.push_back(by_place[place_of(*slot.request)]);
  return chosen;
}

std::span<float> ChipSteps::logits_of(const Request& request) {
  if (!logits_) logits_ = decoder_.read_logits();
  const std::size_t width = logits_->count() / places_.size();
  return logits_->mutable_span<float>().subspan(place_of(request) * width, width);
}

}  // namespace tw::generate
