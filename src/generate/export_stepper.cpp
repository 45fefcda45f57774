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

/// Keeps the cache in pages for as long as that is known to be right, and copies it otherwise.
class ExportStepper : public Stepper {
 public:
  ExportStepper(const std::string& path, const driver::Options& options)
      : backend_({path}, options),
        signature_(in_context([&] { return fmt::format("'{}' cannot generate", path); },
                              [&] { return ExportSignature(backend_.source()); })),
        copied_(backend_, signature_) {
    facts.vocabulary = signature_.vocabulary();
    engine().expect_vocabulary(facts.vocabulary);
    read_side_files(path, facts);
    try {
      paged_.emplace(page_cache(import_for_paging()), engine());
      compare_first_steps();
    } catch (const Unpageable& found) {
      stop_paging(found);
    } catch (const Error& error) {  // If the fault is the model's, a step will say so.
      stop_paging({error.what()});
    }
  }

  Tensor step(std::span<const Feed> feeds, const Poll& poll) override {
    try {
      if (paged_) return paged_->step(feeds, poll);
    } catch (const Unpageable& found) {
      stop_paging(found);
    }
    return copied_.step(feeds, poll);
  }
  std::vector<Tokens> run_ahead(std::span<const Feed> feeds, std::int64_t most,
                                const Tokens& stop_tokens, const Poll& poll) override {
    try {
      if (paged_) return paged_->run_ahead(feeds, most, stop_tokens, poll);
    } catch (const Unpageable& found) {
      stop_paging(found);
    }
    return {};
  }
  void keep(int sequence, std::int64_t tokens) override {
    paged_ ? paged_->keep(sequence, tokens) : copied_.keep(sequence, tokens);
  }

  driver::Engine& engine() override { return backend_.engine(); }
  std::string why_copied() const override { return why_copied_; }
  bool rounds_to_bytes() const override { return backend_.facts().products.contains(DType::kI8); }
  Traffic traffic() const override { return paged_ ? paged_->traffic() : Traffic(); }

 private:
  void stop_paging(const Unpageable& found) {
    paged_.reset();
    engine().reset_cache({});
    why_copied_ = found.reason;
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
            }};
  }

  /// Covers what paging cannot prove: the first positions, one row alone, and that a prompt gives
  /// what its tokens give one by one.
  void compare_first_steps() {
    Rng rng(0);
    Tokens tokens(4);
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
  CopiedSteps copied_;
  std::optional<PagedSteps> paged_;
  std::string why_copied_;
};

}  // namespace

std::unique_ptr<Stepper> load_export(const std::string& path, const driver::Options& options) {
  return std::make_unique<ExportStepper>(path, options);
}

}  // namespace tw::generate
