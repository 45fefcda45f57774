#include "import/hub/transformer.h"

#include "import/hub/stacks.h"
#include "import/hub/step_builder.h"

namespace tw::hub {
namespace {

class Transformer : public graph::Decoder {
 public:
  Transformer(Architecture architecture, Tables tables, Inventory inventory)
      : architecture_(std::move(architecture)),
        tables_(std::move(tables)),
        inventory_(std::move(inventory)) {}

  graph::Graph step(std::int64_t rows, std::int64_t picked) const override {
    return StepBuilder(architecture_, tables_, inventory_).build(rows, picked);
  }

  std::vector<Tensor> at_positions(std::span<const std::int64_t> positions) override {
    return at_stretched_positions(positions, {});
  }

  std::int64_t stretch_at(std::int64_t length) const override {
    std::int64_t stretch = 0;
    for (const Rope& rope : architecture_.ropes)
      stretch = std::max(stretch, rope.stretch_at(length));
    return stretch;
  }

  std::vector<Tensor> at_stretched_positions(std::span<const std::int64_t> positions,
                                             std::span<const std::int64_t> stretches) override {
    std::vector<Tensor> inputs;
    for (const Rope& rope : architecture_.ropes) {
      for (const Tensor& part : rope.angles(positions, stretches)) inputs.push_back(part);
    }
    const TensorType type{DType::kI64, {std::ssize(positions)}};
    Shape numbers(positions.begin(), positions.end());
    if (!architecture_.modules.positions.empty()) inputs.push_back(Tensor::from(type, numbers));
    if (architecture_.window == 0) return inputs;
    for (std::int64_t& first : numbers)
      first = std::max<std::int64_t>(first + 1 - architecture_.window, 0);
    inputs.push_back(Tensor::from(type, numbers));
    return inputs;
  }

 private:
  Architecture architecture_;
  Tables tables_;
  Inventory inventory_;
};

/// A file that ties the two tables keeps either. If it has both, each is used as it is.
Tables locate_tables(const Architecture& a, const WeightReader& reader) {
  const auto has = [&](const std::string& module) { return reader.has(module + ".weight"); };
  const std::string bare(a.modules.embedding);
  Tables found{std::string(a.modules.root), {}, std::string(a.modules.head)};
  // A model that also takes images has its decoder further down.
  for (const char* root :
       {"", "model.language_model.", "language_model.model.", "language_model."}) {
    if (has(root + bare)) found.root = root;
  }
  if (has("language_model." + found.head)) found.head = "language_model." + found.head;
  found.embedding = found.root + bare;
  if (a.is_tied && !has(found.head)) found.head = found.embedding;
  if (a.is_tied && !has(found.embedding)) found.embedding = found.head;
  return found;
}

/// Puts the file's spelling first.
void locate_experts(Architecture& a, const Tables& tables, const WeightReader& reader) {
  const auto layer = std::ranges::find(a.layers, true, &Architecture::Layer::has_experts);
  const std::string prefix =
      fmt::format("{}{}.{}.", tables.root, a.modules.layers, layer - a.layers.begin());
  auto& [first, second] = a.modules.experts;
  if (!second.down.empty() && reader.has(prefix + std::string(second.down))) first = second;
  if (reader.has(prefix + std::string(first.down) + kMxfp4Codes))
    a.mixture.has_inputs_first = false;
}

}  // namespace

Checkpoint build_transformer(Architecture architecture, const WeightReader& given) {
  const WeightReader reader = with_stacks(given);
  Tables tables = locate_tables(architecture, reader);
  locate_experts(architecture, tables, reader);
  Inventory inventory;
  Checkpoint checkpoint{nullptr, {}, architecture.vocabulary, architecture.context};
  StepBuilder(architecture, tables, inventory, fetch_into(inventory, checkpoint.matrices, reader))
      .build(1, 1);
  for (const Rope& rope : architecture.ropes)
    checkpoint.longest_unstretched =
        std::min(checkpoint.longest_unstretched, rope.longest_unstretched);
  checkpoint.restarts_when_stretched =
      architecture.restarts_when_stretched &&
      std::ranges::none_of(architecture.ropes, &Rope::stretches_with_each_token);
  checkpoint.has_experts = architecture.mixture.experts > 0;
  checkpoint.decoder = std::make_unique<Transformer>(std::move(architecture), std::move(tables),
                                                     std::move(inventory));
  return checkpoint;
}

}  // namespace tw::hub
