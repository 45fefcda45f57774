#include "api/ipu_program.h"

#include <set>

#include "api/tensor_files.h"
#include "graph/serialize.h"
#include "reference/interpreter.h"
#include "support/error.h"
#include "support/files.h"

namespace tw {

ipu::Package read_package(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return ipu::decode(bytes); });
}

IpuProgram::IpuProgram(ipu::Package package)
    : package_(std::move(package)),
      host_(graph::deserialize(package_.host_program)),
      simulator_(package_) {
  bool fits = host_.outputs.size() >= package_.inputs.size();
  for (const ipu::Package::Output& output : package_.outputs)
    fits &= output.host_index < std::ssize(host_.outputs);
  require(fits, "the package's host program lacks an output that the package needs");
}

std::vector<graph::Origin> IpuProgram::host_nodes() const {
  std::vector<graph::Origin> nodes;
  std::set<std::string> seen;
  for (const graph::Node& node : host_.nodes) {
    if (seen.insert(node.origin.name).second) nodes.push_back(node.origin);
  }
  return nodes;
}

std::int64_t IpuProgram::repeat_patch_words() const {
  std::int64_t words = 0;
  for (const ipu::Step& step : package_.steps) {
    const auto* exchange = std::get_if<ipu::ExchangeStep>(&step.work);
    if (!exchange) continue;
    for (const auto& row : exchange->rows) words += std::ssize(row.patches);
  }
  return words;
}

const ipu::audit::Profile& IpuProgram::profile() {
  if (!profile_) {
    profile_ = ipu::audit::record_profile(
        package_, [&](const auto& meter) { return simulator_.time(meter); });
  }
  return *profile_;
}

IpuProgram::Result IpuProgram::run(const NamedTensors& inputs,
                                   const ipu::sim::Simulator::Hooks& hooks) {
  const std::vector<Tensor> prepared = reference::run(host_, in_input_order(host_, inputs));
  Result result;
  const auto execute = [&](const ipu::sim::Simulator::Meter& meter) {
    return result.timing =
               simulator_.run(std::span(prepared).first(package_.inputs.size()), hooks, meter);
  };
  if (profile_) {
    execute({});
  } else {
    profile_ = ipu::audit::record_profile(package_, execute);
  }
  for (const ipu::Package::Output& output : package_.outputs) {
    result.outputs[output.name] =
        output.host_index >= 0
            ? prepared[output.host_index]
            : simulator_.read(output.binding).cast(output.type.dtype).reshaped(output.type.shape);
  }
  return result;
}

}  // namespace tw
