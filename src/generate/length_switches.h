#pragma once

#include <list>

#include "driver/tiled/engine.h"
#include "generate/export_signature.h"
#include "passes/cache_recipe.h"
#include "passes/linear_symbols.h"

namespace tw::generate {

/// Finds where an export's arithmetic changes with the length of its text, as when LongRoPE takes
/// other rotary tables. A cache that was made before such a switch is wrong after it.
///
/// It never runs the model. It works out what the model would apply to the same two tokens in a
/// shorter text and in a longer one, so an If, a Where and a formula of the length all show.
class LengthSwitches {
 public:
  LengthSwitches(const driver::ModelSource& source, const ExportSignature& signature,
                 driver::Engine& engine);

  /// Whether the cache of a text of `from` tokens still holds once that has `to` tokens. The answer
  /// is no if it cannot tell, and for fewer than Export::kCheckedTokens.
  bool keeps_cache(std::int64_t from, std::int64_t to, bool compares_masks = true);

 private:
  using Sizes = ExportSignature::Sizes;

  /// One import of the model, which serves all sizes at which its guards hold.
  struct Path {
    graph::Decisions decisions;
    std::shared_ptr<const graph::Symbols> guards;  // Null if its shapes are fixed.
    passes::LinearSymbols symbols;                 // Of the past and the new tokens.
    /// If it ends at an If or a shape that depends on data, and is then no recipe.
    std::optional<graph::Graph> question = {};
    std::optional<Tensor> fixed_answer = {};
    passes::CacheRecipe recipe = {};
    /// Whether it treats the first tokens of a whole text as a short text does.
    std::optional<bool> is_as_for_short_texts = {};
  };
  /// A path at one set of sizes.
  struct Run {
    std::shared_ptr<Path> path;
    Sizes sizes;
    std::optional<graph::Symbols::Values> values;  // Nothing, if the path's shapes are fixed.
  };

  std::shared_ptr<Path> import(const Sizes& sizes, const graph::Decisions& made) const;
  Run find(const Sizes& sizes, const graph::Decisions& made);
  Run run_at(std::int64_t past, std::int64_t fresh);
  graph::Graph specialized(const graph::Graph& graph, const Run& run) const;
  std::vector<Tensor> operands(const Run& run, bool with_masks) const;
  bool agree(const Run& shorter, const Run& longer, const Run& alike, bool compares_masks) const;
  bool switches_on_new_tokens(std::int64_t length);

  const driver::ModelSource& source_;
  const ExportSignature& signature_;
  driver::Engine& engine_;
  passes::CacheRoles roles_;
  std::list<std::shared_ptr<Path>> paths_;  // The most recently used first.
  bool can_compare_;
};

}  // namespace tw::generate
