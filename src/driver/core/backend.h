#pragma once

#include <functional>
#include <memory>

#include "driver/core/options.h"
#include "driver/core/resident.h"
#include "driver/files/tensor_files.h"

namespace tw::driver {

/// Sees one of the model's tensors, by its name.
using Probe = std::function<void(const std::string& name, const Tensor& value)>;

/// Any may be empty.
struct Hooks {
  Poll poll = {};
  /// Told what is going on, often. Only without `poll` is that on the calling thread.
  std::function<void(std::string_view activity)> progress = {};
  /// Sees each tensor that the target stores. A run is then much slower.
  Probe probe = {};
  /// Whether random operators draw what they drew in the last run, so that the two can be compared.
  bool repeats_draws = false;
};

/// A model on a target, for inputs of any shape that it takes. One thread at a time calls it.
class Backend : public Resident {
 public:
  virtual const std::vector<graph::InputSpec>& inputs() const = 0;
  virtual std::vector<graph::OutputSpec> outputs() const = 0;
  virtual ModelInfo info() const { return {}; }

  /// In their declared types, or none if no file is given.
  virtual NamedTensors read_inputs(const InputFiles& files) const {
    return tw::read_inputs(inputs(), files);
  }
  virtual NamedTensors seeded_inputs(const graph::InputTypes& types) const = 0;

  /// Compiles for these types, which a run would otherwise do. `inputs` have them, or are empty.
  virtual void prepare(const graph::InputTypes& types, const NamedTensors& inputs,
                       const Hooks& hooks) = 0;
  /// `inputs` are the model's, in its types. The caller may write to the results.
  virtual NamedTensors run(const NamedTensors& inputs, const Hooks& hooks) = 0;

  /// The precision that a check holds the results to. `model` is what it checks against.
  virtual DType precision_for(const graph::Graph& model) const;
  /// Whether the last run may have computed this operator in int8, though the model does not.
  virtual bool may_round_to_int8(const graph::Op& /*op*/) const { return false; }

  /// Gives that model the weights that the target has rounded to integers.
  virtual void round_weights(graph::Graph& /*model*/) const {}

  /// The input whose zeros mark the tokens that are skipped, if any are.
  virtual std::optional<std::string> skipping_mask() const { return {}; }

  /// What decided the random values of the last run.
  virtual outer::Draws draws() const { return {}; }

  // Only after a run that finished. A failed write leaves any earlier file whole.
  virtual std::int64_t cycles();
  /// What `tilewright audit --json` prints.
  virtual std::string audit();
  /// `seconds` is what a run takes on this host, if the caller has timed several.
  virtual void write_report(const std::filesystem::path& path, std::optional<double> seconds) = 0;
  virtual void write_trace(const std::filesystem::path& path) = 0;
};

/// The types of the inputs: those of `given`, and for the rest as `dimensions` say.
graph::InputTypes input_types(const ModelFile& model, const std::vector<graph::InputSpec>& inputs,
                              graph::Dimensions dimensions, const NamedTensors& given);

// For `load_backend`.
std::unique_ptr<Backend> load_for_reference(const ModelFile& model);

}  // namespace tw::driver
