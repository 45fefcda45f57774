#include "generate/scheduler.h"
#include "generate/chip_steps.h"

#include <algorithm>

#include "support/memory.h"
#include "support/stopwatch.h"

namespace tw::generate {
namespace {

/// The most steps that a target makes by itself. Nothing can join or leave meanwhile.
constexpr std::int64_t kMostStepsAhead = 32;

/// What `work` throws, unless that is the caller stopping the step.
template <class Work>
std::exception_ptr error_of(const Work& work) {
  try {
    work();
  } catch (const driver::Stop&) {
    throw;
  } catch (const passes::Unpageable&) {
    throw;
  } catch (const RuntimeError& error) {
    return std::make_exception_ptr(Error(error.what()));
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

bool is_lack_of_memory(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const OutOfMemory&) {
    return true;
  } catch (const std::bad_alloc&) {
    return true;
  } catch (...) {
    return false;
  }
}

std::int64_t rows_of(std::span<const Slot> slots) {
  std::int64_t rows = 0;
  for (const Slot& slot : slots) rows += slot.rows();
  return rows;
}

/// How many of its last rows' logits it reads.
std::int64_t rows_wanted(const Slot& slot) {
  return std::max<std::int64_t>(slot.end - slot.request->next_row(), 0) + std::ssize(slot.draft);
}

}  // namespace

Scheduler::Scheduler(Stepper& stepper, std::int64_t rows, std::unique_ptr<Speculator> speculator)
    : stepper_(stepper), most_rows_(rows), rows_(rows), speculator_(std::move(speculator)) {}

Scheduler::~Scheduler() {
  for (const auto& request : requests_) request->pages.reset();  // Its client may outlive the pool.
}

std::shared_ptr<Request> Scheduler::add(Request::Spec spec) {
  auto request =
      std::make_shared<Request>(++last_id_, std::move(spec), stepper_.facts().stop_tokens);
  request->waits_since = clock_.seconds;
  if (!request->is_over()) requests_.push_back(request);
  return request;
}

void Scheduler::cancel(Request& request) {
  request.cancel();
  drop_ended();
}

void Scheduler::drop_ended() {
  requests_.remove_if([&](const std::shared_ptr<Request>& request) {
    const bool is_over = request->is_over();
    if (is_over) request->pages.reset();
    if (speculator_ && !request->pages) speculator_->forget(*request, is_over);
    if (is_over && request->copied) stepper_.copied().keep(std::move(*request->copied));
    return is_over;
  });
}

void Scheduler::step(const Poll& poll) {
  if (poll) poll();
  const Stopwatch watch;
  drop_ended();
  if (ChipSteps* chip = stepper_.chip()) return step_on_chip(*chip, poll);
  std::vector<Slot> slots = plan_step(requests_, stepper_, rows_, poll);
  draft_seconds_ = 0;
  const auto copied = std::ranges::find_if(
      slots, [](const Slot& slot) { return slot.request->copied.has_value(); });
  const std::int64_t steps = copied == slots.begin() ? 1 : run_paged({slots.begin(), copied}, poll);
  for (Slot& slot : std::span(copied, slots.end())) run_copied(slot, poll);
  note_time(slots, watch.seconds(), steps);
  drop_ended();
}

/// One program serves all the rows, so an error cannot be traced to one request.
void Scheduler::step_on_chip(ChipSteps& chip, const Poll& poll) {
  std::vector<Request*> ready = ready_requests(requests_, stepper_);
  std::vector<Slot> slots;
  Tokens chosen;
  Stopwatch watch;
  const std::exception_ptr error = error_of([&] {
    if (ready.empty()) return;
    try {
      chip.make_room(ready, poll);
      watch = {};  // A compile is no part of a step.
      slots = chip.give_places(ready, requests_);
      chosen = chip.run(slots, poll);
    } catch (const passes::Unpageable& found) {
      fail("its cache cannot stay on the chip, since {}", found.reason);
    }
  });
  if (error && slots.empty()) {  // The longest is what did not fit.
    const auto most = [](const Request* request) {
      return request->length() + std::min(request->tokens_left(), kMaxElements);
    };
    std::ranges::max(ready, {}, most)->fail(error);
  }
  for (std::size_t i = 0; i < slots.size(); ++i) {
    Request& request = *slots[i].request;
    if (error) {
      request.fail(error);
    } else if (!request.needs_only_likeliest() || request.next_row() + 1 < request.length()) {
      read_logits(slots[i], chip.logits_of(request));
    } else {
      if (const auto own = error_of([&] { request.read_likeliest(chosen[i]); })) request.fail(own);
      note_progress(slots[i]);
    }
  }
  note_time(slots, watch.seconds(), 1);
  drop_ended();
}

void Scheduler::note_time(Slots slots, double seconds, std::int64_t steps) {
  if (slots.empty()) return;
  const bool has_prompts = !std::ranges::all_of(slots, &Slot::decodes);
  const double start = std::exchange(clock_.seconds, clock_.seconds + seconds);
  if (has_prompts) clock_.prompt_seconds += seconds;
  last_usage_.clear();
  for (const Slot& slot : slots) {
    Request& request = *slot.request;
    Usage& usage = request.usage;
    usage.waiting_seconds += start - std::exchange(request.waits_since, clock_.seconds);
    (slot.end <= request.prompt_length() ? usage.prompt_seconds : usage.decoding_seconds) +=
        seconds;
    last_usage_.push_back(usage);
    const std::int64_t gained = request.length() - slot.end;
    if (has_prompts || gained == 0) continue;
    const std::int64_t passes = std::min(steps, gained);
    const auto share = static_cast<double>(steps);
    request.paces.insert(request.paces.end(), passes,
                         {seconds / share, (seconds - draft_seconds_) / share, gained / passes});
  }
}

std::int64_t Scheduler::run_paged(Slots slots, const Poll& poll) {
  std::int64_t steps_ahead = 0;
  Tensor logits;
  try {
    std::exception_ptr error = error_of([&] {
      steps_ahead = run_ahead(slots, poll);
      if (steps_ahead > 0) return;
      if (speculator_) add_drafts(slots, poll);
      logits = logits_of(slots, poll);
    });
    if (error && std::ranges::any_of(slots, [](const Slot& slot) { return !slot.draft.empty(); })) {
      for (Slot& slot : slots) slot.draft.clear();  // A guess must not end its request.
      error = error_of([&] { logits = logits_of(slots, poll); });
    }
    if (error) fail_culprits(slots, error, poll);
    if (error || steps_ahead > 0) return std::max<std::int64_t>(steps_ahead, 1);
  } catch (const passes::Unpageable&) {  // The next step copies their caches.
    return 1;
  }
  rows_ = std::min(rows_ + 1, most_rows_);
  std::span<float> unread = logits.mutable_span<float>();
  for (Slot& slot : slots) {
    const std::size_t count = rows_wanted(slot) * stepper_.facts().vocabulary;
    read_logits(slot, std::exchange(unread, unread.subspan(count)).first(count));
  }
  return 1;
}

void Scheduler::run_copied(Slot& slot, const Poll& poll) {
  Request& request = *slot.request;
  Tensor logits;
  const std::exception_ptr error = error_of([&] {
    logits = stepper_.step_copied(request.copied.value(), request.text(), rows_wanted(slot), poll);
  });
  error ? request.fail(error) : read_logits(slot, logits.mutable_span<float>());
}

/// How many tokens past its text the request could compute, up to `most`.
std::int64_t Scheduler::room_to_look_ahead(const Slot& slot, std::int64_t most, const Poll& poll) {
  const std::int64_t context = stepper_.facts().context.value_or(kMaxElements);
  most = std::min({most, slot.request->tokens_left() - 1, context - slot.end - 1});
  while (most > 0 && stepper_.stretch_of(slot.request->prompt_length(), slot.end + most) !=
                         slot.request->pages.value().stretch())
    --most;
  return stepper_.paged_length(slot.end + most, poll) - slot.end;
}

void Scheduler::add_drafts(Slots slots, const Poll& poll) {
  std::vector<Speculator::Candidate> candidates;
  for (Slot& slot : slots) {
    if (slot.decodes)
      candidates.push_back({&slot, room_to_look_ahead(slot, Speculator::kLongestDraft, poll)});
  }
  if (candidates.empty()) return;
  draft_seconds_ = speculator_->draft(candidates, rows_of(slots), rows_, poll);
  for (const auto& [slot, room] : candidates) {
    const std::int64_t end = slot->end + std::ssize(slot->draft);
    slot->draft.resize(slot->request->pages.value().reserve_guesses(slot->first, slot->end, end) -
                       slot->end);
  }
}

std::int64_t Scheduler::run_ahead(Slots slots, const Poll& poll) {
  const auto suits = [](const Slot& slot) {
    return slot.decodes && slot.request->needs_only_likeliest();
  };
  if (!stepper_.engine().has_token_loop() || !std::ranges::all_of(slots, suits)) return 0;
  std::int64_t ahead = kMostStepsAhead - 1;
  for (const Slot& slot : slots) ahead = room_to_look_ahead(slot, ahead, poll);
  std::vector<Feed> feeds;
  Tokens stop_tokens;
  for (const Slot& slot : slots) {
    Request& request = *slot.request;
    ahead = request.pages.value().reserve(slot.end + ahead) - slot.end;
    feeds.push_back({request.text().last(1), slot.first, 1, &request.pages.value()});
    for (const std::int64_t token : request.stop_tokens()) {
      if (std::ranges::count(stop_tokens, token) == 0) stop_tokens.push_back(token);
    }
  }
  const std::vector<Tokens> steps = stepper_.run_ahead(feeds, ahead + 1, stop_tokens, poll);
  for (std::size_t i = 0; i < slots.size() && !steps.empty(); ++i) {
    Request& request = *slots[i].request;
    for (auto step = steps.begin(); step != steps.end() && !request.is_over(); ++step) {
      if (const auto error = error_of([&] { request.read_likeliest((*step)[i]); }))
        request.fail(error);
    }
    note_progress(slots[i]);
  }
  return std::ssize(steps);
}

Tensor Scheduler::logits_of(Slots slots, const Poll& poll) {
  Tokens tokens;
  tokens.reserve(rows_of(slots));  // The feeds point into it.
  std::vector<Feed> feeds;
  bool only_decodes = true;
  for (const Slot& slot : slots) {
    const TokenSpan text = slot.request->text();
    tokens.insert(tokens.end(), text.begin() + slot.first, text.begin() + slot.end);
    tokens.insert(tokens.end(), slot.draft.begin(), slot.draft.end());
    feeds.push_back({std::span(tokens).last(slot.rows()), slot.first, rows_wanted(slot),
                     &slot.request->pages.value()});
    only_decodes = only_decodes && slot.decodes;
  }
  Tensor logits = stepper_.step(feeds, poll);
  if (speculator_ && only_decodes)
    speculator_->note_pass(std::ssize(tokens), stepper_.engine().seconds());
  return logits;
}

/// It goes on through a draft for as long as it chooses the draft's tokens by itself.
void Scheduler::read_logits(Slot& slot, std::span<float> logits) {
  Request& request = *slot.request;
  const std::size_t width = stepper_.facts().vocabulary;
  const std::exception_ptr error = error_of([&] {
    for (std::size_t row = 0; row * width < logits.size() && !request.is_over(); ++row) {
      request.read(logits.subspan(row * width, width));
      if (slot.draft.empty()) continue;
      if (row == slot.draft.size() || request.text().back() != slot.draft[row]) break;
      ++request.usage.accepted_tokens;
    }
  });
  if (error) request.fail(error);
  request.usage.drafted_tokens += std::ssize(slot.draft);
  if (speculator_) speculator_->learn(request);
  note_progress(slot);
}

void Scheduler::note_progress(const Slot& slot) {
  Request& request = *slot.request;
  if (request.most_computed == 0) request.usage.reused_tokens = slot.first;
  request.usage.recomputed_tokens +=
      std::clamp(request.most_computed, slot.first, slot.end) - slot.first;
  // Rows past `end` count as far as the reply has gone through them.
  const std::int64_t computed = slot.decodes ? std::max(slot.end, request.next_row()) : slot.end;
  request.most_computed = std::max(request.most_computed, computed);
  if (request.pages && !request.has_failed()) request.pages->commit(request.text().first(computed));
}

/// Ends the requests that fail by themselves too. If none does, the target is at fault.
void Scheduler::fail_culprits(Slots slots, const std::exception_ptr& error, const Poll& poll) {
  if (const std::int64_t rows = rows_of(slots); rows > 1 && is_lack_of_memory(error)) {
    rows_ = rows / 2;
    return;
  }
  if (slots.size() == 1) return slots[0].request->fail(error);
  bool has_culprit = false;
  for (Slot& slot : slots) {
    if (const auto own = error_of([&] { logits_of({&slot, 1}, poll); })) {
      slot.request->fail(own);
      has_culprit = true;
    }
  }
  for (const Slot& slot : slots) {
    if (!has_culprit) slot.request->fail(error);
  }
}

}  // namespace tw::generate
