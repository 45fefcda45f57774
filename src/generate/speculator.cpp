#include "generate/speculator.h"

#include <algorithm>

#include "support/error.h"
#include "support/stopwatch.h"

namespace tw::generate {
namespace {

/// The most tokens of earlier replies that are searched.
constexpr std::size_t kRememberedTokens = 1 << 16;
/// A guess with less chance never pays for its row.
constexpr double kLeastChance = 0.05;
/// The share of a pass that a row is taken to cost, even if noise makes it seem free.
constexpr double kLeastRowCost = 0.015;
/// The draft model could add too little to a lookup with this chance.
constexpr double kSureChance = 0.9;
/// Of a record of recent steps or guesses, what each further one keeps.
constexpr double kRecordKept = 0.95;
constexpr int kMostIdleSteps = 128;

}  // namespace

bool Speculator::Drafting::may_grow() const {
  return std::ssize(chances) < room && chance() >= kLeastChance &&
         (chances.empty() || std::ranges::count(request->stop_tokens(), text.back()) == 0);
}

void Speculator::Drafting::add(const Guess& guess) {
  chances.push_back(chance() * guess.chance);
  text.push_back(guess.token);
}

Speculator::Drafting& Speculator::start(const Candidate& candidate) {
  Request& request = *candidate.slot->request;
  Drafting& drafting = draftings_[request.id()];
  drafting.request = &request;
  drafting.room = candidate.room;
  drafting.text.resize(drafting.certain());
  for (const std::int64_t token : request.text().subspan(drafting.certain())) {
    drafting.index.append(token);
    drafting.text.push_back(token);
  }
  drafting.chances.clear();
  drafting.weighed.clear();
  return drafting;
}

std::optional<Speculator::Guess> Speculator::look_up(const Drafting& drafting) {
  const TextIndex::Continuation own = drafting.index.continuation_of(drafting.text);
  const TextIndex::Continuation earlier = replies_.continuation_of(drafting.text);
  const bool is_own = own.matched >= earlier.matched;
  const TextIndex::Continuation& found = is_own ? own : earlier;
  if (found.matched == 0) return {};
  HitRate& kind = rates_.of_lookup(found, is_own, is_greedy(drafting.request->options()));
  const double luck = (drafting.lookup_hits + 1) / (drafting.promised_hits + 1);
  return Guess{found.token, &kind, with_odds_times(luck, kind.chance()), true};
}

void Speculator::extend_by_lookup(Drafting& drafting, double least_chance) {
  while (drafting.may_grow()) {
    const std::optional<Guess> guess = look_up(drafting);
    if (!guess || guess->chance < least_chance) return;
    drafting.weighed.emplace_back(drafting.text.size(), *guess);
    drafting.add(*guess);
  }
}

void Speculator::extend_by_model(Drafting& drafting, std::span<float> logits) {
  using enum HitRates::Lookup;
  const std::int64_t position = std::ssize(drafting.text);
  const std::optional<Draw> drawn = drafting.request->guess(logits, position);
  if (!drawn) return;
  const std::optional<Guess> found = look_up(drafting);
  const auto lookup = !found ? kNone : found->token == drawn->token ? kAgrees : kDisagrees;
  HitRate& kind =
      rates_.of_model(drawn->probability, lookup, is_greedy(drafting.request->options()));
  const Guess own{drawn->token, &kind, kind.chance()};
  drafting.weighed.emplace_back(position, own);
  drafting.weighed.emplace_back(position, Guess{own.token, &model_rate_, own.chance});
  if (found) drafting.weighed.emplace_back(position, *found);
  const bool lookup_wins = lookup == kDisagrees && found->chance > own.chance;
  drafting.add(lookup_wins ? *found : own);
}

/// Asks for one more token of each draft, for as long as those are likely to pay for the asking.
double Speculator::consult_model(std::span<Drafting*> draftings, std::int64_t rows,
                                 const Poll& poll) {
  const std::int64_t more = 4 * std::ssize(draftings);
  const double row_price = token_rate_ * (costs_.seconds(rows + more) - costs_.seconds(rows)) /
                           static_cast<double>(more);
  std::vector<Drafting*> open(draftings.begin(), draftings.end());
  const Stopwatch watch;
  for (bool is_first = true;; is_first = false) {
    const auto worth_of = [&](const Drafting* each) {
      return each->chance() * model_rate_.chance() - row_price;
    };
    const bool is_trial = is_first && idle_steps_ >= steps_to_next_try_;
    for (Drafting* each : open) extend_by_lookup(*each, kSureChance);
    std::erase_if(open, [&](const Drafting* each) {
      return !each->may_grow() || (worth_of(each) <= 0 && !is_trial);
    });
    double worth = 0;
    std::vector<DraftModel::Question> questions;
    for (Drafting* each : open) {
      worth += worth_of(each);
      questions.push_back({&each->memory, each->text, each->certain()});
    }
    const bool pays = worth > token_rate_ * model_->seconds_to_ask(std::ssize(open));
    if (open.empty() || !(pays || is_trial)) {
      idle_steps_ += is_first ? 1 : 0;
      return is_first ? 0 : watch.seconds();
    }
    idle_steps_ = 0;
    steps_to_next_try_ = pays ? 1 : std::min(2 * steps_to_next_try_ + 1, kMostIdleSteps);

    std::vector<Drafting*> answered;
    const auto answer = [&](std::size_t i, std::span<float> logits) {
      const std::size_t before = open[i]->text.size();
      extend_by_model(*open[i], logits);
      if (open[i]->text.size() > before) answered.push_back(open[i]);
    };
    try {
      model_->ask(questions, answer, poll);
    } catch (const Error&) {  // A draft model's trouble must cost the requests nothing but time.
    } catch (const passes::Unpageable&) {
    }
    open = std::move(answered);
  }
}

/// Takes the likeliest guesses of all drafts, and as many as gain the most over the time they add.
void Speculator::choose_lengths(std::span<const Candidate> candidates, std::int64_t rows,
                                std::int64_t most_rows) {
  std::vector<std::pair<double, Slot*>> guesses;
  for (const auto& [slot, room] : candidates) {
    for (const double chance : draftings_.at(slot->request->id()).chances) {
      if (chance >= kLeastChance) guesses.emplace_back(chance, slot);
    }
  }
  std::ranges::stable_sort(guesses, std::greater(), [](const auto& each) { return each.first; });
  const double plain = costs_.seconds(std::ssize(candidates));
  std::int64_t count = 0;
  double best = 0;
  double tokens = 0;
  for (std::int64_t n = 1; n <= std::min(std::ssize(guesses), most_rows - rows); ++n) {
    tokens += guesses[n - 1].first;
    const double seconds = std::max(costs_.seconds(rows + n) - costs_.seconds(rows),
                                    static_cast<double>(n) * kLeastRowCost * plain);
    if (tokens - token_rate_ * seconds <= best) continue;
    best = tokens - token_rate_ * seconds;
    count = n;
  }
  double expected = 0;
  for (const auto& [chance, slot] : std::span(guesses).first(count)) {
    const Drafting& drafting = draftings_.at(slot->request->id());
    slot->draft.push_back(drafting.text[drafting.certain() + std::ssize(slot->draft)]);
    expected += chance;
  }
  const auto sequences = static_cast<double>(candidates.size());
  plain_seconds_ += plain * (1 + expected / sequences);
  spent_seconds_ += plain + costs_.seconds(rows + count) - costs_.seconds(rows);
}

double Speculator::draft(std::span<const Candidate> candidates, std::int64_t rows,
                         std::int64_t most_rows, const Poll& poll) {
  const double plain = costs_.seconds(std::ssize(candidates));
  if (plain == 0 || rows >= most_rows) return 0;
  const double speed_up = spent_seconds_ > 0 ? std::max(plain_seconds_ / spent_seconds_, 1.0) : 1;
  token_rate_ = speed_up * static_cast<double>(candidates.size()) / plain;

  std::vector<Drafting*> draftings;
  draftings.reserve(candidates.size());
  for (const Candidate& candidate : candidates) draftings.push_back(&start(candidate));
  const double model_seconds = model_ ? consult_model(draftings, rows, poll) : 0;
  for (Drafting* each : draftings) extend_by_lookup(*each, 0);
  plain_seconds_ *= kRecordKept;
  spent_seconds_ = spent_seconds_ * kRecordKept + model_seconds;
  choose_lengths(candidates, rows, most_rows);
  return model_seconds;
}

void Speculator::learn(const Request& request) {
  const auto found = draftings_.find(request.id());
  if (found == draftings_.end()) return;
  Drafting& drafting = found->second;
  const std::int64_t certain = drafting.certain();
  const std::int64_t right = certain + common_prefix(std::span(drafting.text).subspan(certain),
                                                     request.text().subspan(certain));
  for (const auto& [position, guess] : std::exchange(drafting.weighed, {})) {
    if (position > right || position >= request.length()) continue;
    const bool is_hit = guess.token == request.text()[position];
    if (guess.is_lookup) {
      drafting.lookup_hits = drafting.lookup_hits * kRecordKept + (is_hit ? 1 : 0);
      drafting.promised_hits = drafting.promised_hits * kRecordKept + guess.kind->chance();
    }
    guess.kind->note(is_hit);
  }
}

void Speculator::forget(const Request& request, bool is_over) {
  draftings_.erase(request.id());
  if (is_over && request.has_begun_reply())
    remember_reply(request.text().subspan(request.prompt_length()));
}

void Speculator::remember_reply(TokenSpan reply) {
  for (const std::int64_t token : reply) replies_.append(token);
  replies_.append(TextIndex::kBreak);
  if (replies_.tokens().size() <= kRememberedTokens) return;
  TextIndex newer;
  for (const std::int64_t token : replies_.tokens().last(kRememberedTokens / 2))
    newer.append(token);
  replies_ = std::move(newer);
}

}  // namespace tw::generate
