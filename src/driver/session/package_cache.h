#pragma once

#include <future>
#include <list>
#include <string>
#include <thread>

#include "driver/model_source.h"
#include "driver/session/backend.h"

namespace tw::session {

/// Compiles a model for ipu21 at the shapes that it is asked for, and keeps the latest packages.
class PackageCache {
 public:
  PackageCache(const std::string& model, const SessionOptions& options);

  const ModelSource& source() const { return source_; }
  bool has_thread() const { return compiler_.joinable(); }

  /// The bytes of the package for `types`, valid until the next call. `inputs` have those types.
  const std::string& get(const graph::InputTypes& types, const NamedTensors& inputs,
                         const Poll& poll);
  /// The same, compiled anew with `inputs` among the samples for FP8.
  const std::string& calibrate_again(const graph::InputTypes& types, const NamedTensors& inputs,
                                     const Poll& poll);

 private:
  struct Entry {
    graph::InputTypes types;
    std::string bytes;
  };

  const std::string& add(const graph::InputTypes& types, const NamedTensors& inputs, bool is_sample,
                         const Poll& poll);
  std::string compile(const graph::InputTypes& types, const NamedTensors& inputs, bool is_sample,
                      const std::stop_token& stop) const;
  void await_compiler(const Poll& poll);

  const SessionOptions options_;
  const ModelSource source_;
  std::list<Entry> entries_;  // The most recently used is first.

  // One stage of a large model takes seconds, so the compiler has a thread of its own. A caller
  // that cancels leaves at once, and that thread ends with its stage.
  std::future<std::string> compiled_;
  std::jthread compiler_;  // Last, so that it is joined before what it reads is destroyed.
};

}  // namespace tw::session
