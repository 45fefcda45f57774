#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "report/ipu_page.h"
#include "targets/ipu21/audit/efficiency.h"
#include "targets/ipu21/audit/profile.h"
#include "targets/ipu21/sim/line.h"

namespace tw {

/// Throws an Error that names the file.
ipu::Package read_package(const std::filesystem::path& path);

/// A package loaded on the simulator, with its host program.
class IpuProgram {
 public:
  struct Result {
    NamedTensors outputs;
    ipu::PipelineTiming timing;
  };

  explicit IpuProgram(ipu::Package package);
  IpuProgram(const IpuProgram&) = delete;
  IpuProgram& operator=(const IpuProgram&) = delete;

  const ipu::Package& package() const { return package_; }
  /// Its inputs are the model's.
  const graph::Graph& host_program() const { return host_; }
  /// The ONNX nodes that run on the host.
  std::vector<graph::Origin> host_nodes() const;
  /// Its items are the first axis of the model's first input.
  ipu::audit::Efficiency efficiency(const ipu::PipelineTiming& timing) const;
  /// Row words rewritten in one pass through each Repeat, summed over tiles and chips.
  std::int64_t repeat_patch_words() const;

  /// Throws Error if an output is spoiled, by values that left their type's range or by lost
  /// float64 digits. A caller that `can_calibrate` gets OutOfCalibration for smaller losses than
  /// others do.
  Result run(const NamedTensors& inputs, const ipu::sim::Line::Hooks& hooks = {},
             bool can_calibrate = false);
  /// Of a package that has just been compiled.
  ipu::PipelineTiming time() { return simulator_.time_quickly(); }
  /// Cycles do not depend on the inputs, so the first run records this, or else the first call.
  const ipu::audit::PipelineProfile& profile();

  /// Leaves the weights only in SRAM. After that, use simulator() and not run(), which may load
  /// them again.
  void discard_stored_weights();

  std::vector<ipu::sim::Strain> strains() const { return simulator_.strains(); }
  ipu::sim::Line& simulator() { return simulator_; }

 private:
  std::optional<graph::Graph> load_float64_model() const;
  NamedTensors read_outputs(const std::vector<Tensor>& of_host) const;

  ipu::Package package_;
  graph::Graph host_;
  std::optional<graph::Graph> float64_model_;
  ipu::sim::Line simulator_;
  std::optional<ipu::audit::PipelineProfile> profile_;
};

/// These have no commands or trials. A failed write leaves any earlier file whole.
void write_report(IpuProgram& program, const std::string& title, const std::filesystem::path& path);
void write_trace(IpuProgram& program, const std::string& title, const std::filesystem::path& path);
report::IpuContext report_context(IpuProgram& program, const std::string& title);

}  // namespace tw
