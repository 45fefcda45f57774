#include <algorithm>
#include <set>

#include "generate/copied_steps.h"
#include "generate/paged_steps.h"
#include "import/hub/config.h"
#include "support/agreement.h"
#include "support/error.h"
#include "support/random.h"

namespace tw::generate {
namespace {

using passes::Export;
using passes::Unpageable;

/// From the files that an exporter leaves beside the model, or above its `onnx` folder.
void read_side_files(const std::filesystem::path& model, ModelFacts& facts) {
  std::filesystem::path folder = std::filesystem::absolute(model).parent_path();
  std::error_code ignored;
  if (folder.filename() == "onnx" && !exists(folder / "config.json", ignored))
    folder = folder.parent_path();
  facts.stop_tokens = hub::stop_tokens_in(folder);
  facts.context = hub::context_in(folder);
}

/// Keeps a sequence's cache in pages up to the length at which that is known to be right, and
/// copies it from there on. Only its own length decides, so other sequences and earlier calls do
/// not.
class ExportStepper : public Stepper {
 public:
  ExportStepper(const std::string& path, const driver::Options& options)
      : backend_({path}, options),
        signature_(in_context([&] { return fmt::format("'{}' cannot generate", path); },
                              [&] { return ExportSignature(backend_.source()); })),
        switches_(backend_.source(), signature_, backend_.engine()),
        copied_(backend_, signature_, switches_) {
    facts.vocabulary = signature_.vocabulary();
    engine().expect_vocabulary(facts.vocabulary);
    read_side_files(path, facts);
    try {
      paged_.emplace(paged_decoder(), engine());
      compare_first_steps();
    } catch (const Unpageable& found) {  // An Error, such as a failed check of a GPU, is not this.
      stop_paging(found);
    }
  }

  Tensor step(std::span<const Feed> feeds, const Poll& poll) override {
    for (const Feed& feed : feeds) {
      if (!fits_pages(std::ssize(feed.tokens), poll)) start_copying(feed.sequence);
    }
    last_step_copied_ =
        std::ranges::any_of(feeds, [&](const Feed& feed) { return is_copied(feed); });
    try {
      return last_step_copied_ ? mixed_step(feeds, poll) : paged_->step(feeds, poll);
    } catch (const Unpageable& found) {
      stop_paging(found);
    }
    return step(feeds, poll);
  }
  std::vector<Tokens> run_ahead(std::span<const Feed> feeds, std::int64_t most,
                                const Tokens& stop_tokens, const Poll& poll) override {
    for (const Feed& feed : feeds) {
      if (!fits_pages(std::ssize(feed.tokens), poll)) return {};
    }
    try {
      last_step_copied_ = false;
      return paged_->run_ahead(feeds, most, stop_tokens, poll);
    } catch (const Unpageable& found) {
      stop_paging(found);
    }
    return {};
  }
  std::int64_t keep(int sequence, std::int64_t tokens) override {
    if (paged_ && !copied_sequences_.contains(sequence)) {
      paged_->keep(sequence, tokens);
      return tokens;
    }
    const std::int64_t kept = copied_.keep(sequence, tokens);
    if (kept == 0) copied_sequences_.erase(sequence);
    return kept;
  }
  bool takes_chunks(std::int64_t length, const Poll& poll) override {
    return fits_pages(length, poll);
  }

  driver::Engine& engine() override { return backend_.engine(); }
  std::string why_copied() const override { return has_copied_ ? why_unpaged_ : ""; }
  bool rounds_to_bytes() const override { return backend_.facts().products.contains(DType::kI8); }
  Traffic traffic() const override {
    return paged_ && !last_step_copied_ ? paged_->traffic() : Traffic();
  }

 private:
  void stop_paging(const Unpageable& found) {
    paged_.reset();
    engine().reset_cache({});
    why_unpaged_ = found.reason;
    has_copied_ = true;
  }

  bool fits_pages(std::int64_t length, const Poll& poll) {
    if (!paged_) return false;
    try {
      for (; paged_length_ < length && why_unpaged_.empty(); ++paged_length_) {
        if (poll) poll();
        paged_->decoder().at_positions(std::array{paged_length_});
      }
    } catch (const Unpageable& found) {
      why_unpaged_ = found.reason;
    }
    return length <= paged_length_;
  }

  void start_copying(int sequence) {
    if (copied_sequences_.insert(sequence).second && paged_) paged_->keep(sequence, 0);
    has_copied_ = true;
  }
  bool is_copied(const Feed& feed) const { return copied_sequences_.contains(feed.sequence); }

  /// For feeds of which some are copied.
  Tensor mixed_step(std::span<const Feed> feeds, const Poll& poll) {
    std::array<std::vector<Feed>, 2> kinds;  // Paged, and copied.
    for (const Feed& feed : feeds) kinds[is_copied(feed) ? 1 : 0].push_back(feed);
    if (kinds[0].empty()) return copied_.step(feeds, poll);
    const std::array logits{paged_->step(kinds[0], poll), copied_.step(kinds[1], poll)};
    std::array unread{logits[0].bytes(), logits[1].bytes()};
    std::string rows;
    std::int64_t count = 0;
    for (const Feed& feed : feeds) {
      std::string_view& own = unread[is_copied(feed) ? 1 : 0];
      const std::size_t bytes = feed.wanted * facts.vocabulary * sizeof(float);
      rows += own.substr(0, bytes);
      own.remove_prefix(bytes);
      count += feed.wanted;
    }
    return {{DType::kF32, {count, facts.vocabulary}}, std::move(rows)};
  }

  /// Nothing runs on the target here, so an Error can only mean that the graph does not suit pages.
  std::unique_ptr<graph::Decoder> paged_decoder() {
    try {
      std::unique_ptr<graph::Decoder> decoder = page_cache(import_for_paging());
      decoder->at_positions(std::array{Export::kCheckedTokens - 1});
      return decoder;
    } catch (const Error& error) {
      throw Unpageable{error.what()};
    }
  }

  Export import_for_paging() {
    if (signature_.cache().empty())
      throw Unpageable{"it has no past, so each step runs the whole text"};
    const ExportSignature::Sizes example{Export::kExampleBatch, 1, Export::kExamplePast};
    const std::optional<graph::Graph> imported =
        backend_.source().import_symbolic(signature_.types(example), signature_.decisions(example));
    if (!imported) throw Unpageable{"it takes only one sequence, or its sizes cannot be followed"};
    if (is_undecided(*imported)) throw Unpageable{"it has an If that depends on its data"};
    // A soft cap is for the paged kernel.
    graph::Graph graph = passes::legalize(*imported, [&](const graph::Op& op) {
      return std::holds_alternative<graph::Attention>(op) || engine().supports(op);
    });
    engine().adopt_matrices(graph, true);
    const auto types = [this](std::int64_t batch, std::int64_t past) {
      return signature_.types({batch, 1, past});
    };
    const auto contents = [this, given = signature_.types(example)](
                              const std::string& name, std::int64_t batch, std::int64_t past) {
      if (!given.contains(name)) return engine().weights().contents(name);
      // The branch for a past also serves the first position.
      return signature_.contents(name, {batch, 1, signature_.says_if_past(name) ? 1 : past});
    };
    return {std::move(graph),
            signature_.tokens(),
            signature_.logits(),
            signature_.cache(),
            types,
            contents,
            [this](const graph::Op& op, std::span<const Tensor> operands) {
              return backend_.source().folder()(op, operands);
            },
            [this](std::int64_t past, bool compares_masks) {
              return switches_.keeps_cache(past, past + 1, compares_masks);
            }};
  }

  /// Covers what paging cannot prove: the first positions, one row alone, and that a prompt gives
  /// what its tokens give one by one.
  void compare_first_steps() {
    Rng rng(0);
    Tokens tokens(Export::kCheckedTokens);
    for (std::int64_t& token : tokens)
      token = rng.integer(0, std::min<std::int64_t>(facts.vocabulary, 1000) - 1);
    const std::int64_t most = std::ssize(tokens);
    const Tensor wanted = copied_.step(std::array{Feed{0, tokens, 0, most}}, {});
    copied_.keep(0, 0);
    std::string found(
        paged_->step(std::array{Feed{0, std::span(tokens).first(most - 1), 0, most - 1}}, {})
            .bytes());
    found += paged_->step(std::array{Feed{0, tokens, most - 1, 1}}, {}).bytes();
    paged_->keep(0, 0);
    // Rounding activations magnifies any last bit, and a model of 16 bits rounds its cache.
    const bool rounds =
        engine().options().precision.value_or(DType::kF32) != DType::kF32 || rounds_to_bytes();
    const bool has_halves =
        is_half(signature_.types({1, 1, 1}).at(signature_.cache()[0].past).dtype);
    if (const auto shortfall = compare({wanted.type(), found}, wanted)
                                   .shortfall(rounds       ? 0.99
                                              : has_halves ? 0.9999
                                                           : 0.999999))
      throw Unpageable{"with pages, its first output " + *shortfall};
  }

  driver::TiledBackend backend_;
  const ExportSignature signature_;
  LengthSwitches switches_;
  CopiedSteps copied_;
  std::optional<PagedSteps> paged_;
  std::int64_t paged_length_ = 0;  // Pages are known to be right for texts up to so long.
  std::string why_unpaged_;        // If this is set, they are not right for any longer text.
  std::set<int> copied_sequences_;
  bool has_copied_ = false;
  bool last_step_copied_ = false;
};

}  // namespace

std::unique_ptr<Stepper> load_export(const std::string& path, const driver::Options& options) {
  return std::make_unique<ExportStepper>(path, options);
}

}  // namespace tw::generate
