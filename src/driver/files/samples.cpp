#include "driver/files/samples.h"

#include <algorithm>

#include "driver/files/tensor_files.h"
#include "support/error.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

/// `path` itself if it has the tensors. Otherwise its folders, or else its .npz files, by name.
std::vector<fs::path> sample_sources(const graph::Graph& graph, const fs::path& path) {
  std::error_code error;
  if (fs::is_regular_file(path, error)) return {path};
  for (const graph::ValueId id : graph.inputs) {  // A name with a slash may lie in a subfolder.
    if (fs::exists(path.string() + '/' + graph.values[id].name + ".npy", error)) return {path};
  }
  std::vector<fs::path> folders;
  std::vector<fs::path> archives;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (entry.path().extension() == ".npy") return {path};
    if (entry.is_directory(error)) {
      folders.push_back(entry.path());
    } else if (entry.path().extension() == ".npz") {
      archives.push_back(entry.path());
    }
  }
  std::vector<fs::path>& inner = folders.empty() ? archives : folders;
  require(!inner.empty(), "'{}' has no samples to calibrate on: {}", path.string(),
          error ? error.message()
                : "it holds neither NAME.npy files nor folders of them, and no .npz file");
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
  for (const fs::path& each : sample_sources(graph, folder))
    in_context([&] { return fmt::format("calibration sample '{}'", each.string()); },
               [&] { add_samples(graph, each, samples); });
  return samples;
}

}  // namespace tw
