#pragma once

#include "graph/term.h"
#include "import/hub/architecture.h"
#include "import/hub/layers.h"

namespace tw::hub {

/// What a file calls the modules outside the layers.
struct Tables {
  std::string root;
  std::string embedding;
  std::string head;
};

/// Builds one step of a decoder, as graph::Decoder describes it.
class StepBuilder : LayerBuilder {
 public:
  /// The first of the architecture's spellings for experts is the file's.
  StepBuilder(const Architecture& architecture, const Tables& tables, const Inventory& inventory,
              Fetch fetch = {})
      : LayerBuilder(inventory, std::move(fetch)),
        a_(architecture),
        m_(a_.modules),
        tables_(tables) {}

  graph::Graph build(std::int64_t rows, std::int64_t picked_rows) &&;

 private:
  using Term = graph::Term;
  using Layer = Architecture::Layer;
  struct Cache {
    int number;
    ValueId keys, values;
  };

  // In step_builder.cpp.
  /// In the order of Transformer::at_positions.
  void add_positional_inputs(std::int64_t rows);
  /// [rows, layers, width]
  Term layer_inputs(ValueId tokens, Term embedded);
  Term block(Term x, int index, std::optional<ValueId> picked);
  Term logits(Term x);
  Term term(ValueId id) { return {b_, id}; }
  Term times(Term x, double factor);
  Term linear(std::string_view module, ValueId x, std::int64_t outputs, bool has_bias = false);
  /// Some linear layers of one input. If only the first is named, its weight has all of them.
  std::vector<Term> linears(std::span<const std::string_view> modules, Term x, const Shape& outputs,
                            bool has_bias = false);
  /// Nothing, if the family has no such module.
  Term norm(std::string_view module, Term x);
  /// One that has no weights.
  Term plain_norm(Term x, float gain = 1, std::optional<float> epsilon = {});
  /// A vector, by its whole name or by its module and a suffix.
  Term listed(std::string_view name, std::int64_t size, const char* suffix = "");

  // In step_attention.cpp. This and the recurrent mixers end before their output projection.
  Term attend(Term x, int index);
  Term as_heads(std::string_view norm_module, Term x, const Layer& layer);
  Term rotated(const char* title, Term x, const Layer& layer);

  // In step_recurrence.cpp.
  Term short_conv(Term x);
  Term mamba(Term x);
  Term delta_net(Term x);
  Term convolved(Term x);
  /// The decays for these steps, [rows, heads].
  Term decays(Term steps);

  // In step_mlp.cpp.
  /// `normal` is x after the MLP's norm.
  Term feed_forward(Term x, Term normal, const Layer& layer);
  Term mlp(Term x, std::int64_t hidden);
  Term route(Term x, Term normal);
  Term experts(Term x, Term shares);

  const Architecture& a_;
  const Modules& m_;
  const Tables& tables_;
  std::vector<std::array<ValueId, 2>> angles_;
  std::optional<ValueId> positions_;
  std::optional<ValueId> first_keys_;
  std::optional<ValueId> layer_inputs_;
  std::map<int, Cache> caches_;  // By the layer that writes it.
  int states_ = 0;
};

}  // namespace tw::hub
