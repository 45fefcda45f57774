#include "generate/export_model.h"

#include <algorithm>

#include "passes/passes.h"
#include "support/agreement.h"
#include "support/error.h"

namespace tw::generate {

using passes::Export;
using passes::Unpageable;

ExportModel::ExportModel(const std::string& path, const driver::Options& options)
    : backend_({path}, options),
      signature_(in_context([&] { return fmt::format("'{}' cannot generate", path); },
                            [&] {
                              return ExportSignature(backend_.source(),
                                                     [this](const NamedTensors& inputs) {
                                                       return backend_.run(inputs, {});
                                                     });
                            })),
      switches_(backend_.source(), signature_, backend_.engine()),
      copied_(backend_, signature_, switches_) {}

/// Nothing runs on the target here, so an Error can only mean that the graph does not suit pages.
std::unique_ptr<graph::Decoder> ExportModel::paged_decoder() {
  try {
    std::unique_ptr<graph::Decoder> decoder = page_cache(import_for_paging());
    decoder->at_positions(std::array{Export::kCheckedTokens - 1});
    return decoder;
  } catch (const Error& error) {
    throw Unpageable{error.what()};
  }
}

Export ExportModel::import_for_paging() {
  if (signature_.cache().empty())
    throw Unpageable{"it has no past, so each step runs the whole text"};
  if (const auto state = signature_.a_state())
    throw Unpageable{fmt::format("'{}' is a state of fixed size", *state)};
  if (signature_.has_loops()) throw Unpageable{"it has loops, sequences or random values"};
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

void ExportModel::compare_first_steps(PagedSteps& paged, PagePool& pool) {
  constexpr std::int64_t kCount = Export::kCheckedTokens;
  const Tokens tokens = copied_.trial_text();
  CopiedPast past;
  const Tensor wanted = copied_.step(past, tokens, kCount, {});
  PagePool::Sequence pages(pool, {}, 0);
  static_assert(kCount <= tiled::kPageTokens);
  require(pages.reserve(1, true) == 1, "{}", pool.why_full());
  const auto logits_of = [&](std::int64_t first, std::int64_t count) {
    const Feed feed{std::span(tokens).subspan(first, count), first, count, &pages};
    return std::string(paged.step(std::span(&feed, 1), {}).part(0, count * vocabulary()).bytes());
  };
  std::string found = logits_of(0, kCount - 1);
  found += logits_of(kCount - 1, 1);
  // Rounding activations magnifies any last bit, and a model of 16 bits rounds its cache.
  const bool rounds =
      engine().options().precision.value_or(DType::kF32) != DType::kF32 || rounds_to_bytes();
  const bool has_halves = is_half(signature_.types({1, 1, 1}).at(signature_.cache()[0].past).dtype);
  if (const auto shortfall = compare({wanted.type(), found}, wanted)
                                 .shortfall(rounds       ? 0.99
                                            : has_halves ? 0.9999
                                                         : 0.999999))
    throw Unpageable{"with pages, its first output " + *shortfall};
}

}  // namespace tw::generate
