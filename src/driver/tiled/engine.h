#pragma once

#include <list>

#include "driver/core/backend.h"
#include "report/scaling.h"
#include "tiled/lower.h"
#include "tiled/schedule.h"

namespace tw::driver {

/// Some steps of a decoder, in which rows go on with their likeliest tokens.
struct GreedySteps {
  /// Each step's. Only the first step's tokens count.
  std::vector<std::vector<Tensor>> inputs;
  std::span<const tiled::Place> places;  // In the first step.
  std::int64_t rows;                     // So many go on. The others are padding.
  std::span<const std::int64_t> stop_tokens;
};

/// A tile program that is ready to run.
class Recorded {
 public:
  virtual ~Recorded() = default;

  /// `rows` are those of a decoder's step or of an encoder's pack.
  virtual NamedTensors run(std::span<const Tensor> inputs, const tiled::StepRows& rows,
                           const Poll& poll) = 0;
  virtual NamedTensors run_probed(std::span<const Tensor> inputs, const Probe& probe) = 0;

  /// How many steps `run_greedily` takes at once. None, if the host has to choose each token.
  virtual std::int64_t most_greedy_steps() const { return 0; }
  /// Each step's tokens. It may end early, with a stop token or with a negative one for logits that
  /// are not finite.
  virtual std::vector<std::vector<std::int64_t>> run_greedily(const GreedySteps& /*steps*/,
                                                              const Poll& /*poll*/) {
    return {};
  }

  struct Facts {
    std::map<DType, int> products = {};  // How many compute in each type.
    std::vector<std::string> host_nodes = {};
    std::int64_t weight_bytes = 0;  // Of the packed weights that the last run read.
    std::vector<tiled::CacheShape> caches = {};
    /// Whether a row's rounding depends on the values of the other rows.
    bool rounds_rows_together = false;
    std::vector<std::int64_t> states = {};  // As in tiled::Program.
  };
  Facts facts;
};

/// One model on a target of tile programs: its weights, its cache if it is a decoder, and the
/// programs that have been recorded for them.
class Engine : public Resident {
 public:
  /// Tells programs apart.
  struct Key {
    graph::InputTypes types;  // Of the graph's first inputs. The others are weights.
    graph::Decisions decisions = {};
    std::optional<Tensor> mask = {};  // If padding is skipped.
    int piece = 0;                    // Tells the pieces of a model apart.

    bool operator==(const Key&) const = default;
  };

  using SharedGraph = std::shared_ptr<const graph::Graph>;
  /// For a graph that its inputs' types alone decide.
  static Key key_of(std::span<const Tensor> inputs);

  const Options& options() const { return options_; }
  /// The GPU's name, or nothing on the cpu target.
  virtual std::optional<std::string> gpu() { return {}; }

  /// For `passes::legalize`.
  virtual bool supports(const graph::Op& op) const = 0;
  virtual tiled::WeightSource weights() = 0;
  /// As cpu::Weights::adopt_matrices.
  virtual void adopt_matrices(graph::Graph& graph, bool may_add) = 0;
  /// Makes the model what a check has to compare with.
  virtual void round_weights(graph::Graph& /*model*/) const {}

  /// Compiles `make_graph()`, unless it has kept that program. Valid until the next call.
  Recorded& recorded(const Key& key, const std::function<SharedGraph()>& make_graph,
                     const Poll& poll);
  /// Keeps `cached_shapes` programs for each of so many pieces.
  void expect_pieces(int count) { pieces_ = count; }

  /// Times all runs in `work` as one, unless it is itself part of such work.
  void timed(const std::function<void()>& work);
  // Of the last such work.
  Swimlane swimlane() const;
  /// It may take several times as long as that work did. Only the cpu target `predicts`.
  const report::Scaling& scaling(bool predicts);
  double seconds() const { return run_time_.count(); }

  // For a decoder.
  /// The memory for the cache, with no pages yet. It is made once, and lives as long as the engine.
  virtual tiled::PageStore& make_cache(const std::vector<tiled::CacheShape>& layers) = 0;
  /// The same for the states of recurrent layers. Null if it `supports` none of those.
  virtual tiled::StateStore* make_states(const std::vector<std::int64_t>& /*floats*/) {
    return nullptr;
  }
  /// Whether its programs may choose tokens by themselves, in `Recorded::run_greedily`.
  virtual bool has_token_loop() const { return false; }
  /// How many rows a step takes that has so many tokens.
  virtual std::int64_t padded_rows(std::int64_t rows) const = 0;
  /// Bytes a second at which this target could read the weights, with nothing else to do.
  virtual double measure_bandwidth() = 0;

 protected:
  explicit Engine(Options options) : options_(std::move(options)) {}

  virtual tiled::Repertoire repertoire() const = 0;
  /// `program` has no tasks yet.
  virtual std::unique_ptr<Recorded> compile(tiled::Program program, const Poll& poll) = 0;
  /// What has run since the last call, which may be worked out only when it is asked for.
  virtual std::function<Swimlane()> take_swimlane() = 0;
  virtual double measure_parallelism();
  virtual std::vector<report::Prediction> predict() { return {}; }

  /// Dumps and verifies it, as the options ask.
  void inspect(const tiled::Program& program, const tiled::Placement& placement,
               const tiled::Schedule& schedule) const;

  /// The most recently used first. A derived engine has to outlive them.
  std::list<std::pair<Key, std::unique_ptr<Recorded>>> programs_;
  /// Of the last timed work.
  std::function<Swimlane()> swimlane_;

 private:
  const Options options_;
  std::int64_t pieces_ = 1;
  std::optional<report::Scaling> scaling_;
  bool is_timing_ = false;
  std::chrono::duration<double> run_time_{};
};

/// `options` have been validated.
std::unique_ptr<Engine> make_engine(NamedTensors weights, const Options& options);

// For `make_engine`.
std::unique_ptr<Engine> make_cpu_engine(NamedTensors weights, const Options& options);
std::unique_ptr<Engine> make_cuda_engine(NamedTensors weights, const Options& options);

}  // namespace tw::driver
