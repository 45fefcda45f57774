#pragma once

#include <tilewright/session.h>

#include <chrono>
#include <functional>
#include <memory>

#include "graph/signature.h"

namespace tw::session {

/// Called on the calling thread during long work, which it ends by throwing. It may be empty.
using Poll = std::function<void()>;
/// How often a thread that only waits calls it.
inline constexpr std::chrono::milliseconds kPollInterval{10};

/// What a Session needs of a target. One thread at a time calls it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::vector<graph::InputSpec> inputs() const = 0;
  virtual std::vector<graph::OutputSpec> outputs() const = 0;
  /// Whether it relies on threads of its own now, which the child of a fork would lack.
  virtual bool has_threads() const = 0;

  /// `inputs` are the model's, in its types. The caller may write to the results.
  virtual NamedTensors run(const NamedTensors& inputs, const Poll& poll) = 0;

  // Only after a run that finished.
  virtual std::int64_t cycles() = 0;
  virtual std::string audit() = 0;
  virtual void write_report(const std::filesystem::path& path) = 0;
  virtual void write_trace(const std::filesystem::path& path) = 0;
};

inline bool names_package(const std::string& model) { return model.ends_with(".twp"); }

std::unique_ptr<Backend> load_for_ipu21(const std::string& model, const SessionOptions& options);
std::unique_ptr<Backend> load_for_cpu(const std::string& model, const SessionOptions& options);

}  // namespace tw::session
