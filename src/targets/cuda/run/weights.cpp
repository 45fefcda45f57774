#include "targets/cuda/run/weights.h"

#include <fmt/format.h>

#include "tiled/weight_names.h"

namespace tw::gpu {
namespace {

Bytes uploaded(std::span<const std::byte> bytes) {
  Bytes memory(bytes.size());
  cuda::detail::copy_and_wait(memory.data(), bytes.data(), bytes.size());
  return memory;
}

std::string name_of(const tiled::Buffer& constant) {
  return constant.contents ? tiled::digest_of(*constant.contents) : constant.weight_name;
}

}  // namespace

tiled::WeightSource Weights::source() const {
  return {[this](const std::string& name) { return weights_.at(name).type(); },
          [this](const std::string& name) { return weights_.at(name); }};
}

void Weights::adopt_matrices(graph::Graph& graph, bool may_add) {
  tiled::offer_matrices(graph, [&](const std::string& name, const Tensor& tensor) {
    if (may_add) weights_.try_emplace(name, tensor);
    return weights_.contains(name);
  });
}

Tensor Weights::on_host(const tiled::Buffer& constant) const {
  const Tensor tensor = contents_of(constant, source());
  return tensor.is_in_file() ? tensor.part(0, tensor.count()) : tensor;
}

Weights::Shared Weights::find_or_add(const std::string& key, bool is_named,
                                     const std::function<Held()>& make) {
  if (const auto known = held_.find(key); known != held_.end() && !known->second.expired())
    return known->second.lock();
  std::erase_if(held_, [](const auto& entry) { return entry.second.expired(); });
  Shared fresh = std::make_shared<const Held>(make());
  held_[key] = fresh;
  if (is_named) kept_.push_back(fresh);
  return fresh;
}

Weights::Shared Weights::on_device(const tiled::Buffer& constant) {
  return find_or_add("plain " + name_of(constant), !constant.contents,
                     [&] { return Held{uploaded(on_host(constant).span<std::byte>())}; });
}

Weights::Shared Weights::packed(const tiled::Program& program, tiled::WeightId id,
                                std::int64_t inner) {
  const auto& [views, quantized, role] = program.weights[id];
  std::string key = fmt::format("{} {} {}", index_of(quantizer_.as_it_matters(role)), inner,
                                quantized ? to_string(*quantized) : "");
  for (const tiled::View& view : views)
    key += fmt::format(" {}{}", name_of(program.buffers[view.buffer]), tiled::text_of(view.layout));
  return find_or_add(key, !program.buffers[views[0].buffer].contents, [&] {
    const PackedMatrix matrix(source_of(program, id, inner, source()), quantizer_);
    Held held{uploaded(matrix.bytes())};
    held.matrix = matrix.at(held.bytes.data());
    return held;
  });
}

}  // namespace tw::gpu
