#include "tiled/weight_names.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace tw::tiled {

std::string digest_of(const Tensor& tensor) {
  const XXH128_hash_t hash = XXH3_128bits(tensor.bytes().data(), tensor.bytes().size());
  return fmt::format("{} {:016x}{:016x}", to_string(tensor.type()), hash.high64, hash.low64);
}

std::string text_of(const Strided& layout) {
  return fmt::format("{}{}{}", to_string(layout.shape), to_string(layout.strides), layout.offset);
}

void offer_matrices(graph::Graph& graph,
                    const std::function<bool(const std::string& name, const Tensor&)>& adopt) {
  constexpr std::int64_t kFewestValues = 1 << 12;
  for (const graph::ValueId id : graph.values.ids()) {
    graph::Value& value = graph.values[id];
    const DType dtype = value.type.dtype;
    if (!value.constant || (!is_float(dtype) && dtype != DType::kI8 && dtype != DType::kU8) ||
        value.type.rank() < 2 || value.type.count() < kFewestValues)
      continue;
    std::string name = digest_of(*value.constant);
    if (!adopt(name, *value.constant)) continue;
    value.name = std::move(name);
    value.constant.reset();
    graph.inputs.push_back(id);
  }
}

}  // namespace tw::tiled
