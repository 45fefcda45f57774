#include "api/samples.h"

#include <algorithm>

#include "api/model.h"
#include "support/error.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

/// The folder itself if it has tensors, and otherwise those within it, by name.
std::vector<fs::path> sample_folders(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> inner;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (entry.path().extension() == ".npy") return {folder};
    if (entry.is_directory(error)) inner.push_back(entry.path());
  }
  require(!inner.empty(), "'{}' has no samples to calibrate on: {}", folder.string(),
          error ? error.message() : "it holds neither NAME.npy files nor folders of them");
  std::ranges::sort(inner);
  return inner;
}

/// How many tensors of `shape` the file holds, or 0 if it is not a stack of them.
std::int64_t samples_in(const Tensor& file, const Shape& shape) {
  const Shape& found = file.shape();
  const std::size_t same = shape.empty() ? 0 : shape.size() - 1;
  const bool stacked =
      found.size() >= same && std::equal(shape.end() - same, shape.end(), found.end() - same) &&
      (found.size() == shape.size() ||
       (found.size() == shape.size() + 1 && (shape.empty() || found[1] == shape[0])));
  const std::int64_t count = element_count(shape);
  return stacked && count > 0 && file.count() % count == 0 ? file.count() / count : 0;
}

void add_samples(const graph::Graph& graph, const fs::path& folder,
                 std::vector<std::vector<Tensor>>& samples) {
  const auto specs = fixed_inputs(graph);
  const NamedTensors files = read_inputs(specs, {folder, {}});
  std::int64_t count = 1;
  for (const graph::ValueId id : graph.inputs)
    count = std::max(count, samples_in(files.at(graph.values[id].name), graph.type(id).shape));
  for (std::int64_t i = 0; i < count; ++i) {
    NamedTensors sample = files;  // A file that holds one sample serves them all.
    for (const graph::ValueId id : graph.inputs) {
      Tensor& tensor = sample[graph.values[id].name];
      const Shape& shape = graph.type(id).shape;
      if (samples_in(tensor, shape) == count)
        tensor = read_strided(tensor, {shape, dense_strides(shape), i * element_count(shape)});
    }
    graph::resolve(specs, {}, sample);  // Refuses a wrong shape or type.
    samples.push_back(in_input_order(graph, sample));
  }
}

}  // namespace

std::vector<std::vector<Tensor>> read_samples(const graph::Graph& graph, const fs::path& folder) {
  std::vector<std::vector<Tensor>> samples;
  for (const fs::path& each : sample_folders(folder))
    in_context([&] { return fmt::format("calibration sample '{}'", each.string()); },
               [&] { add_samples(graph, each, samples); });
  return samples;
}

}  // namespace tw
