#pragma once

#include "generate/export_model.h"
#include "import/hub/checkpoint.h"

/// Decoders, from prompts to tokens.
namespace tw::generate {

struct ModelFacts {
  std::int64_t vocabulary = 0;
  std::optional<std::int64_t> context = {};
  Tokens stop_tokens = {};
  std::optional<std::int64_t> first_token = {};
  /// Whether its weights are integers, from its file or by its precision.
  bool has_integers = false;
  std::filesystem::path folder = {};  // Or GGUF file, with its tokenizer. Empty if it has none.
  // As in hub::Checkpoint.
  bool restarts_when_stretched = false;
  bool has_experts = false;
};

class ChipSteps;

/// A decoder on a target, with its cache.
class Stepper {
 public:
  /// `options` have been validated. `cache_tokens` is as in GeneratorOptions.
  Stepper(const std::string& name, const driver::Options& options, std::int64_t cache_tokens);
  Stepper(hub::Checkpoint checkpoint, const driver::Options& options, std::int64_t cache_tokens);
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;

  ~Stepper();

  const ModelFacts& facts() const { return facts_; }
  /// Null unless the target is ipu21, which has no engine and no pages.
  ChipSteps* chip() const { return chip_.get(); }
  driver::Engine& engine() { return export_ ? export_->engine() : *engine_; }
  std::int64_t cache_tokens() const { return cache_tokens_; }
  /// The most tokens of one sequence that `cache_tokens` allows.
  std::int64_t longest_text() const;

  /// As in PagedSteps.
  void prepare(std::int64_t most_rows);

  /// Pages serve texts up to some length, which only an export limits. Gives the lesser of that
  /// length and this one.
  std::int64_t paged_length(std::int64_t length, const Poll& poll);
  /// The stretch with which a text's pages are computed, once its prompt has grown to this length.
  std::int64_t stretch_of(std::int64_t prompt_length, std::int64_t length);
  // Only for such texts. Steps may throw passes::Unpageable, after which pages serve no text.
  PagePool& pool() { return pool_.value(); }
  Tensor step(std::span<const Feed> feeds, const Poll& poll);
  std::vector<Tokens> run_ahead(std::span<const Feed> feeds, std::int64_t most,
                                const Tokens& stop_tokens, const Poll& poll);
  /// For longer texts.
  CopiedSteps& copied() { return export_->copied(); }
  Tensor step_copied(CopiedPast& past, TokenSpan text, std::int64_t wanted, const Poll& poll);

  /// Why a token's logits may change with the other rows of its step. Empty if they cannot.
  std::string why_rows_interact();
  /// Why steps have copied the cache. Empty if it has always stayed in pages.
  std::string why_copied() const { return has_copied_ ? why_unpaged_ : ""; }
  /// Whether its products round their activations to bytes, which magnifies any last bit.
  bool rounds_to_bytes() const { return export_ && export_->rounds_to_bytes(); }
  Traffic traffic() const { return paged_ && !last_step_copied_ ? paged_->traffic() : Traffic(); }

 private:
  void load_checkpoint(hub::Checkpoint checkpoint, driver::Options options);
  void load_export(const std::string& path, const driver::Options& options);
  void load_export_for_chip(const std::string& path, const driver::Options& options);
  void start_paging(std::unique_ptr<graph::Decoder> decoder);
  void stop_paging(const passes::Unpageable& found);
  template <class Work>
  auto with_pages(const Work& work);

  ModelFacts facts_;
  std::int64_t cache_tokens_;
  std::unique_ptr<ExportModel> export_;
  std::unique_ptr<driver::Engine> engine_;  // If it is no export.
  std::optional<PagedSteps> paged_;
  std::optional<PagePool> pool_;
  std::unique_ptr<ChipSteps> chip_;
  std::int64_t known_length_ = 0;  // An export's pages are known to be right for texts so long.
  std::string why_unpaged_;        // If this is set, they are not right for any longer text.
  bool has_copied_ = false;
  bool last_step_copied_ = false;
};

}  // namespace tw::generate
