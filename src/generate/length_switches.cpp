#include "generate/length_switches.h"

#include <algorithm>

#include "passes/passes.h"
#include "reference/interpreter.h"
#include "support/error.h"

namespace tw::generate {
namespace {

constexpr std::size_t kMostLengthPaths = 8;
/// The least past, and the fewest new tokens, that it asks about. Importers branch on 0 and 1.
constexpr std::int64_t kFew = 2;
static_assert(2 * kFew == passes::Export::kCheckedTokens);

}  // namespace

LengthSwitches::LengthSwitches(const driver::ModelSource& source, const ExportSignature& signature,
                               driver::Engine& engine)
    : source_(source),
      signature_(signature),
      engine_(engine),
      roles_{{signature.tokens()}, {}, {}},
      can_compare_(!signature.cache().empty() && signature.takes_many_tokens(false) &&
                   !signature.has_loops()) {
  for (const auto& [past, present] : signature.cache()) {
    roles_.data.insert(past);
    roles_.presents.insert(present);
  }
  for (const auto& [name, type] : signature.types({1, 1, 1})) {
    if (!roles_.data.contains(name)) roles_.positional.insert(name);
  }
  // A merged export's branch for a past may make sense for only one new token.
  if (!keeps_cache(2 * kFew, 2 * kFew + 1) && !signature.takes_many_tokens(true))
    can_compare_ = false;
}

std::shared_ptr<LengthSwitches::Path> LengthSwitches::import(const Sizes& sizes,
                                                             const graph::Decisions& made) const {
  const graph::InputTypes types = signature_.types(sizes);
  std::optional<graph::Graph> symbolic = source_.import_symbolic(types, made);
  graph::Graph graph =
      passes::simplify(symbolic ? std::move(*symbolic) : source_.import_piece(types, made));
  const auto types_at = [&](const passes::LinearSymbols::Sizes& other) {
    return signature_.types({.batch = 1, .fresh = other[1], .past = other[0]});
  };
  auto path = std::make_shared<Path>(
      Path{made, graph.symbols, {graph, types_at, {sizes.past, sizes.fresh}}});
  if (is_undecided(graph)) {
    drop_unused_inputs(graph);
    path->question = std::move(graph);
  } else {
    path->recipe = find_cache_recipe(graph, roles_);
  }
  return path;
}

LengthSwitches::Run LengthSwitches::find(const Sizes& sizes, const graph::Decisions& made) {
  const auto try_path = [&](const std::shared_ptr<Path>& path) -> std::optional<Run> {
    const auto symbols =
        path->decisions == made ? path->symbols.at({sizes.past, sizes.fresh}) : std::nullopt;
    if (!symbols) return {};
    if (!path->guards) return Run{path, sizes, {}};
    auto values = path->guards->evaluate(*symbols);
    return values ? std::optional(Run{path, sizes, std::move(values)}) : std::nullopt;
  };
  for (auto path = paths_.begin(); path != paths_.end(); ++path) {
    if (auto run = try_path(*path)) {
      paths_.splice(paths_.begin(), paths_, path);
      return std::move(*run);
    }
  }
  paths_.push_front(import(sizes, made));
  if (paths_.size() > kMostLengthPaths) paths_.pop_back();
  std::optional<Run> run = try_path(paths_.front());
  if (!run) fail("its sizes cannot be followed");
  return std::move(*run);
}

LengthSwitches::Run LengthSwitches::run_at(std::int64_t past, std::int64_t fresh) {
  const Sizes sizes{1, fresh, past};
  for (graph::Decisions made = signature_.constants();;) {
    Run run = find(sizes, made);
    Path& path = *run.path;
    if (!path.question) return run;
    const graph::Graph& question = *path.question;
    const Tensor answer = path.fixed_answer ? *path.fixed_answer
                                            : signature_.answer(specialized(question, run), sizes);
    // To ask about the tokens at each step would be to run the model on the interpreter.
    const auto is_data = [&](graph::ValueId id) {
      return roles_.data.contains(question.values[id].name);
    };
    if (std::ranges::any_of(question.inputs, is_data)) path.fixed_answer = answer;
    graph::decide(made, question.outputs[0].name, answer);
  }
}

graph::Graph LengthSwitches::specialized(const graph::Graph& graph, const Run& run) const {
  if (!run.values) return graph;
  std::optional<graph::Graph> found = passes::specialize(graph, *run.values, source_.folder());
  if (!found) fail("its sizes cannot be followed");
  return std::move(*found);
}

std::vector<Tensor> LengthSwitches::operands(const Run& run, bool with_masks) const {
  const passes::CacheRecipe& recipe = run.path->recipe;
  const graph::Graph graph =
      specialized(with_masks ? recipe.positional : recipe.without_masks, run);
  std::vector<Tensor> inputs;
  for (const graph::ValueId id : graph.inputs) {
    const std::string& name = graph.values[id].name;
    inputs.push_back(roles_.positional.contains(name) ? signature_.contents(name, run.sizes)
                                                      : engine_.weights().contents(name));
  }
  return reference::run(graph, inputs);
}

/// The two runs have the same past, and the second has more new tokens. `alike` is that second one,
/// or another of its total length, whose steps stand in for its own.
bool LengthSwitches::agree(const Run& shorter, const Run& longer, const Run& alike,
                           bool compares_masks) const {
  const auto is_start = [&](const Tensor& a, const Tensor& b) {
    return passes::is_start_of(a, shorter.sizes.past + shorter.sizes.fresh, b,
                               longer.sizes.past + longer.sizes.fresh);
  };
  if (shorter.path != alike.path) {
    const passes::CacheRecipe& a = shorter.path->recipe;
    const passes::CacheRecipe& b = alike.path->recipe;
    if (a.steps != b.steps || !std::ranges::equal(a.constants, b.constants, is_start)) return false;
    compares_masks = true;
  }
  return std::ranges::equal(operands(shorter, compares_masks), operands(longer, compares_masks),
                            is_start);
}

/// Whether it takes another path for so many new tokens at once. No step with a cache then gives
/// what the whole text gives.
bool LengthSwitches::switches_on_new_tokens(std::int64_t length) {
  const Run whole = run_at(kFew, length);
  std::optional<bool>& is_as_for_short_texts = whole.path->is_as_for_short_texts;
  if (!whole.values || is_as_for_short_texts == true) return false;
  if (whole.path == run_at(length, kFew).path) return false;  // Of the same total.
  if (!is_as_for_short_texts) is_as_for_short_texts = agree(run_at(kFew, kFew), whole, whole, true);
  return !*is_as_for_short_texts;
}

bool LengthSwitches::keeps_cache(std::int64_t from, std::int64_t to, bool compares_masks) {
  if (!can_compare_) return true;
  const std::int64_t past = from - kFew;
  if (past < kFew) return false;
  try {
    const Run shorter = run_at(past, kFew);
    const Run longer = run_at(past, to - past);
    // A recurrence is unrolled, so its steps differ with the number of new tokens in any case.
    if (signature_.a_state())
      return agree(shorter, longer, run_at(to - kFew, kFew), compares_masks);
    return agree(shorter, longer, longer, compares_masks) && !switches_on_new_tokens(to);
  } catch (const Error&) {  // If the model cannot take that length, running it will say why.
    return false;
  }
}

}  // namespace tw::generate
