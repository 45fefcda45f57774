#include "driver/ipu21/ipu_program.h"

#include <algorithm>
#include <set>

#include "driver/files/tensor_files.h"
#include "driver/ipu21/float64_check.h"
#include "driver/ipu21/old_packages.h"
#include "driver/ipu21/spoilage.h"
#include "graph/serialize.h"
#include "reference/interpreter.h"
#include "support/error.h"
#include "support/files.h"
#include "support/pages.h"

namespace tw {

ipu::Package read_package(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return ipu::decode(bytes); });
}

IpuProgram::IpuProgram(ipu::Package package)
    : package_(with_old_softmax_marked(std::move(package))),
      host_(graph::deserialize(package_.host_program)),
      float64_model_(load_float64_model()),
      simulator_(package_) {
  host_.defaulted_inputs = package_.defaulted_inputs;
  bool fits = true;
  for (const ipu::Chip& chip : package_.chips) {
    for (const std::int32_t index : chip.from_host) fits &= index < std::ssize(host_.outputs);
  }
  for (const ipu::Package::Output& output : package_.outputs)
    fits &= output.host_index < std::ssize(host_.outputs);
  require(fits, "the package's host program lacks an output that the package needs");
}

void IpuProgram::discard_stored_weights() {
  for (ipu::Chip& chip : package_.chips) {
    for (const ipu::Chip::Segment& segment : chip.segments) {
      if (segment.weight >= 0)
        discard_pages(
            std::as_writable_bytes(std::span(chip.image)).subspan(segment.offset, segment.bytes));
    }
  }
}

std::optional<graph::Graph> IpuProgram::load_float64_model() const {
  if (package_.float64_model.empty()) return {};
  graph::Graph model = graph::deserialize(package_.float64_model);
  const auto is_same_input = [&](graph::ValueId own, graph::ValueId hosts) {
    return model.values[own].name == host_.values[hosts].name &&
           model.type(own) == host_.type(hosts);
  };
  const auto is_same_output = [&](const graph::Output& own, const ipu::Package::Output& output) {
    return own.name == output.name && model.type(own.value) == output.type;
  };
  require(std::ranges::equal(model.inputs, host_.inputs, is_same_input) &&
              std::ranges::equal(model.outputs, package_.outputs, is_same_output),
          "the package's float64 model has other inputs or outputs than the package");
  return model;
}

std::vector<graph::Origin> IpuProgram::host_nodes() const {
  std::vector<graph::Origin> nodes;
  std::set<std::string> seen;
  for (const graph::Node& node : host_.nodes) {
    if (seen.insert(node.origin.name).second) nodes.push_back(node.origin);
  }
  return nodes;
}

ipu::audit::Efficiency IpuProgram::efficiency(const ipu::PipelineTiming& timing) const {
  const Shape first = host_.inputs.empty() ? Shape() : host_.type(host_.inputs[0]).shape;
  if (package_.decoding) return {package_, timing, package_.decoding->cache.sequences};
  return {package_, timing, first.size() > 1 ? first[0] : 1};
}

std::int64_t IpuProgram::repeat_patch_words() const {
  std::int64_t words = 0;
  for (const ipu::Chip& chip : package_.chips) {
    for (const ipu::Step& step : chip.steps) {
      const auto* exchange = std::get_if<ipu::ExchangeStep>(&step.work);
      if (!exchange) continue;
      for (const auto& row : exchange->rows) words += std::ssize(row.patches);
    }
  }
  return words;
}

const ipu::audit::PipelineProfile& IpuProgram::profile() {
  if (!profile_) {
    profile_ = ipu::audit::record_profile(
        package_, [&](const auto& meter) { return simulator_.time(meter); });
  }
  return *profile_;
}

IpuProgram::Result IpuProgram::run(const NamedTensors& inputs, const ipu::sim::Line::Hooks& hooks,
                                   bool can_calibrate) {
  const std::vector<Tensor> prepared =
      reference::run_unrounded(host_, in_input_order(host_, inputs));
  Result result;
  const auto execute = [&](const ipu::sim::Line::Meters& meter) {
    return result.timing = simulator_.run(prepared, hooks, meter);
  };
  if (profile_) {
    execute({});
  } else {
    profile_ = ipu::audit::record_profile(package_, execute);
  }
  result.outputs = read_outputs(prepared);
  const auto relieved = [&](const ipu::sim::Relief& relief) {
    simulator_.run(prepared, {{}, hooks.progress}, {}, relief);
    return read_outputs(prepared);
  };
  require_unspoiled(
      {package_, host_, simulator_.strains(), result.outputs, relieved, can_calibrate});
  require_no_old_fault(package_, prepared, result.outputs, [&](std::span<const Tensor> others) {
    simulator_.run(others, {{}, hooks.progress});
    return read_outputs(prepared);
  });
  if (float64_model_) {
    require_float64_digits(*float64_model_, inputs, result.outputs, package_.precision, [&] {
      NamedTensors probed;
      const auto keep = [&](const std::string& name, const Tensor& value) { probed[name] = value; };
      simulator_.run(prepared, {keep, hooks.progress});
      return probed;
    });
  }
  return result;
}

NamedTensors IpuProgram::read_outputs(const std::vector<Tensor>& of_host) const {
  NamedTensors outputs;
  for (const ipu::Package::Output& output : package_.outputs) {
    outputs[output.name] =
        (output.host_index >= 0
             ? of_host[output.host_index]
             : simulator_.read(output.chip, output.binding).reshaped(output.type.shape))
            .cast(output.type.dtype);
  }
  return outputs;
}

}  // namespace tw
