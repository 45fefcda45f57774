#pragma once

#include <atomic>

#include "generate/copied_steps.h"
#include "generate/page_pool.h"
#include "generate/samplers.h"
#include "generate/sampling.h"

namespace tw::generate {

/// One prompt on its way to a reply. It turns rows of logits into tokens, and keeps them until its
/// client takes them. Only `cancel` may be called while another thread uses the scheduler.
class Request {
 public:
  struct Spec {
    Tokens prompt;
    GenerateOptions options;
    /// Its place in a batch, which the random draws depend on and messages name.
    std::size_t index = 0;
    /// Sees each row that it reads, before any sampler does.
    std::function<void(std::span<const float> logits)> on_logits = {};
    /// Whether those begin with the first token's, and not with the prompt's last.
    bool reads_whole_prompt = false;
  };
  /// A step in which it decoded, and in which no prompt ran.
  struct Pace {
    double step_seconds;
    double pass_seconds;  // Without the draft model's.
    std::int64_t tokens;
  };

  Request(RequestId id, Spec spec, const Tokens& models_stop_tokens);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  RequestId id() const { return unread_.request; }
  std::size_t index() const { return spec_.index; }
  const GenerateOptions& options() const { return spec_.options; }
  /// The prompt, and then the reply so far.
  TokenSpan text() const { return text_; }
  std::int64_t length() const { return std::ssize(text_); }
  std::int64_t prompt_length() const { return prompt_length_; }
  bool has_begun_reply() const { return length() > prompt_length_; }
  std::int64_t tokens_left() const {
    return options().max_new_tokens - (length() - prompt_length_);
  }
  const Tokens& stop_tokens() const { return stop_tokens_; }
  /// Whether its next token is just the likeliest, and nothing else is asked of the logits.
  bool needs_only_likeliest() const;

  /// The position whose logits it reads next. The tokens before that may come from the cache.
  std::int64_t next_row() const { return next_row_; }
  /// Takes that row, and may change it. Throws Error if no token can be chosen, and whatever the
  /// caller's mask throws.
  void read(std::span<float> logits);
  /// In place of `read`, if the target has found the likeliest token. A negative one says that the
  /// logits were not finite.
  void read_likeliest(std::int64_t token);
  /// What it would choose at `position` if these were the logits, with how sure they are of it.
  std::optional<Draw> guess(std::span<float> logits, std::int64_t position);

  void fail(std::exception_ptr error);
  bool has_failed() const { return unread_.error != nullptr; }
  /// Safe on any thread. The scheduler drops the request at its next step.
  void cancel() { is_cancelled_.store(true, std::memory_order_relaxed); }
  bool is_over() const { return unread_.finish || is_cancelled_.load(std::memory_order_relaxed); }

  bool has_news() const;
  std::int64_t unread_tokens() const { return std::ssize(unread_.tokens); }
  Update take_update();

  // The scheduler's own.
  std::optional<PagePool::Sequence> pages;
  std::optional<CopiedPast> copied;  // In place of pages, for an export that cannot have them.
  std::int64_t most_computed = 0;
  double waits_since = 0;  // On the scheduler's clock.
  Usage usage;
  std::vector<Pace> paces;

 private:
  void require_finite(bool are_finite) const;
  void extend(std::int64_t token);

  Spec spec_;
  Tokens text_;
  std::int64_t prompt_length_;
  std::int64_t next_row_;
  Tokens stop_tokens_;
  std::vector<std::unique_ptr<Sampler>> samplers_;
  Update unread_;
  std::atomic<bool> is_cancelled_ = false;  // It publishes nothing.
};

/// A client's requests, which are cancelled when it goes away. That takes no turn at the model, so
/// it may happen in the middle of one.
struct OpenRequests : std::vector<std::shared_ptr<Request>> {
  OpenRequests() = default;
  OpenRequests(const OpenRequests&) = delete;
  OpenRequests& operator=(const OpenRequests&) = delete;
  ~OpenRequests() {
    for (const auto& request : *this) request->cancel();
  }
};

}  // namespace tw::generate
