#pragma once

#include "driver/core/model_source.h"
#include "passes/paging.h"

namespace tw::generate {

/// What each input and output of an exported decoder is for. Integer inputs go by their names, and
/// the cache by the graph: a present is an output that is a longer copy of an input.
class ExportSignature {
 public:
  /// Throws Error if the model is no decoder.
  explicit ExportSignature(driver::ModelSource& source);

  struct Sizes {
    std::int64_t batch;
    std::int64_t fresh;
    std::int64_t past;
  };

  graph::InputTypes types(const Sizes& sizes) const;
  /// Of any input but the tokens. A past is zeros.
  Tensor contents(const std::string& name, const Sizes& sizes) const;
  /// Of the Ifs that ask only whether there is a past.
  graph::Decisions decisions(const Sizes& sizes) const;
  /// What a graph that ends in a question gives, as if tokens and weights were zeros.
  Tensor answer(graph::Graph question, const Sizes& sizes) const;

  bool says_if_past(const std::string& input) const {
    return inputs_.at(input).role == Role::kHasPast;
  }
  const std::string& tokens() const { return tokens_; }
  const std::string& logits() const { return logits_; }
  const std::vector<passes::Export::Carried>& cache() const { return cache_; }
  std::int64_t vocabulary() const { return vocabulary_; }
  /// A merged export's branch for a past may not mask several new tokens from one another.
  bool takes_many_tokens(bool has_past) const {
    return !takes_one_token_ && !(has_past && is_merged_);
  }

 private:
  enum class Role : std::uint8_t { kTokens, kMask, kPositions, kZeros, kHasPast, kPast };
  struct Input {
    graph::InputSpec spec;
    Role role;
  };

  void assign_roles();
  Shape shape_of(const Input& input, const Sizes& sizes) const;
  graph::Graph import_example();
  void pair_cache(const graph::Graph& graph);

  const driver::ModelSource& source_;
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
