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

const tiled::Weight& weight_of(const tiled::Program& program, const tiled::Operator& product) {
  const auto& op = std::get<tiled::Product>(product.whole.work);
  return program.weights[std::get<tiled::Product::Columns>(op.right).weight];
}

std::int64_t inner_of(const tiled::Operator& product) {
  return std::get<tiled::Product>(product.whole.work).inner();
}

Format format_for(const Formats& formats, const tiled::Operator& product) {
  return formats.of(inner_of(product), product.whole.out.extent(-1), product.origin);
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

const Tensor& Weights::contents_of(const tiled::Buffer& constant) const {
  return constant.contents ? *constant.contents : weights_.at(constant.weight_name);
}

Tensor Weights::on_host(const tiled::Buffer& constant) const {
  const Tensor& tensor = contents_of(constant);
  return tensor.is_in_file() ? tensor.part(0, tensor.count()) : tensor;
}

RoundedMatrix Weights::rounded(const tiled::Program& program,
                               const tiled::Operator& product) const {
  const auto& [views, quantized] = weight_of(program, product);
  std::vector<RoundedMatrix::Part> parts;
  parts.reserve(views.size());
  for (const tiled::View& view : views)
    parts.push_back({contents_of(program.buffers[view.buffer]), view.layout});
  if (quantized) return {parts, *quantized, inner_of(product)};
  return {parts[0], format_for(formats_, product)};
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

Weights::Shared Weights::packed(const tiled::Program& program, const tiled::Operator& product) {
  const auto& [views, quantized] = weight_of(program, product);
  std::string key = fmt::format("{} {} {}", index_of(format_for(formats_, product)),
                                inner_of(product), quantized ? to_string(*quantized) : "");
  for (const tiled::View& view : views)
    key += fmt::format(" {}{}", name_of(program.buffers[view.buffer]), tiled::text_of(view.layout));
  return find_or_add(key, !program.buffers[views[0].buffer].contents, [&] {
    const RoundedMatrix matrix = rounded(program, product);
    Held held{uploaded(matrix.packed())};
    held.matrix = {held.bytes.data(), matrix.format(), matrix.factor(), matrix.columns(),
                   matrix.strip_bytes()};
    return held;
  });
}

}  // namespace tw::gpu
