#pragma once

#include "driver/core/model_source.h"
#include "passes/paging.h"

namespace tw::generate {

/// What each input and output of an exported decoder is for. Integer inputs go by their names.
/// Float ones are its cache: pasts that grow with the text, and states of a fixed size.
class ExportSignature {
 public:
  using Run = std::function<NamedTensors(const NamedTensors& inputs)>;

  /// Throws Error if the model is no decoder. It runs only a model with loops, which no graph
  /// shows.
  ExportSignature(driver::ModelSource& source, Run run);

  struct Sizes {
    std::int64_t batch;
    std::int64_t fresh;
    std::int64_t past;
  };

  graph::InputTypes types(const Sizes& sizes) const;
  /// Of any input but the tokens. A past or a state is zeros.
  Tensor contents(const std::string& name, const Sizes& sizes) const;
  /// The inputs that are the same at every step, from which any import starts.
  const graph::Decisions& constants() const { return constants_; }
  /// Those, and the Ifs that ask only whether there is a past.
  graph::Decisions decisions(const Sizes& sizes) const;
  /// What a graph that ends in a question gives, as if tokens and weights were zeros.
  Tensor answer(graph::Graph question, const Sizes& sizes) const;

  bool says_if_past(const std::string& input) const {
    return inputs_.at(input).role == Role::kHasPast;
  }
  const std::string& tokens() const { return tokens_; }
  const std::string& logits() const { return logits_; }
  const std::vector<passes::Export::Carried>& cache() const { return cache_; }
  /// The name of one of its states, if it has any.
  std::optional<std::string> a_state() const;
  bool has_loops() const { return has_loops_; }
  std::int64_t vocabulary() const { return vocabulary_; }
  /// A merged export's branch for a past may not mask several new tokens from one another.
  bool takes_many_tokens(bool has_past) const {
    return !takes_one_token_ && !(has_past && is_merged_);
  }

 private:
  enum class Role : std::uint8_t {
    kTokens,
    kMask,
    kPositions,
    kZeros,
    kHasPast,
    kKeptLogits,
    kPast,
    kState
  };
  struct Input {
    graph::InputSpec spec;
    Role role;
  };

  void assign_roles();
  Shape shape_of(const Input& input, const Sizes& sizes) const;
  graph::Graph graph_at(const Sizes& sizes) const;
  void find_head_size();
  void choose_kept_logits(const std::string& input);
  void assign_outputs(const graph::Graph& graph);

  const driver::ModelSource& source_;
  Run run_;
  bool has_loops_;
  graph::Decisions constants_;
  std::map<std::string, Input> inputs_;
  std::string tokens_;
  std::string batch_symbol_;
  std::string logits_;
  std::vector<passes::Export::Carried> cache_;
  std::int64_t open_head_size_ = 0;  // For a past that leaves its last axis symbolic.
  std::int64_t vocabulary_ = 0;
  bool takes_one_token_ = false;
  bool is_merged_ = false;
};

}  // namespace tw::generate
