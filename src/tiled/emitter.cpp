#include "tiled/emitter.h"

#include <xxhash.h>

#include <algorithm>

namespace tw::tiled {

View Emitter::add_buffer(Buffer buffer, const Shape& shape) {
  buffer.count = element_count(shape);
  return {program_.buffers.add(std::move(buffer)), dense(shape)};
}

View Emitter::input(int index, const TensorType& type) {
  return add_buffer({.kind = Buffer::Kind::kInput, .dtype = type.dtype, .index = index},
                    type.shape);
}

View Emitter::weight(const std::string& name) {
  const TensorType type = weights_.type(name);
  return add_buffer({.kind = Buffer::Kind::kConstant, .dtype = type.dtype, .weight_name = name},
                    type.shape);
}

/// Equal constants share a buffer, since exporters give each layer its own copy of a mask.
View Emitter::constant(const Tensor& tensor) {
  const auto add_new = [&] {
    return add_buffer(
        {.kind = Buffer::Kind::kConstant, .dtype = tensor.dtype(), .contents = tensor},
        tensor.shape());
  };
  constexpr std::int64_t kFewestShared = 1024;  // Models have hundreds of short, unequal biases.
  if (tensor.count() < kFewestShared) return add_new();
  const std::size_t hash = XXH3_64bits(tensor.bytes().data(), tensor.bytes().size());
  for (auto [known, end] = constants_by_hash_.equal_range(hash); known != end; ++known) {
    if (program_.buffers[known->second].contents == tensor)
      return {known->second, dense(tensor.shape())};
  }
  View view = add_new();
  constants_by_hash_.emplace(hash, view.buffer);
  return view;
}

View Emitter::cache(int layer, const CacheShape& shape) {
  program_.caches.resize(std::max<std::size_t>(program_.caches.size(), layer + 1));
  program_.caches[layer] = shape;
  return caches_[layer] = add_buffer({.kind = Buffer::Kind::kCache, .index = layer}, {shape.heads});
}

std::optional<View> Emitter::known_cache(int layer) const {
  return caches_.contains(layer) ? std::optional(caches_.at(layer)) : std::nullopt;
}

void Emitter::carry_state(int index, std::int64_t floats) {
  program_.states.resize(std::max<std::size_t>(program_.states.size(), index + 1));
  program_.states[index] = floats;
}

View Emitter::temporary(const TensorType& type, const Shape& order) {
  View view = add_buffer({.dtype = type.dtype}, type.shape);
  if (!order.empty()) view.layout = in_order(type.shape, order);
  return view;
}

bool Emitter::is_constant(const View& view) const {
  return program_.buffers[view.buffer].kind == Buffer::Kind::kConstant;
}

Tensor Emitter::read(const View& view) const {
  return read_strided(contents_of(program_.buffers[view.buffer], weights_), view.layout);
}

std::vector<View> merge_axes(std::vector<View> views, bool whole_rows) {
  // Rows that are long enough for a vector loop stay rows, and so are cut as a product's are.
  constexpr std::int64_t kLongRow = 16;
  const bool long_rows = views[0].rank() > 0 && views[0].extent(-1) >= kLongRow;
  return coalesce_together(std::move(views), whole_rows || long_rows);
}

void Emitter::copy(const View& from, const View& to) {
  const Shape order = axes_by_stride(to);
  std::vector<View> merged = merge_axes({from.permuted(order), to.permuted(order)}, false);
  // A matrix with neither dense rows nor dense columns is copied one value at a time. An image
  // whose channels are last gets dense columns once its lines are merged.
  if (merged[0].stride(-1) > 1 && merged[0].stride(-2) != 1) {
    constexpr std::int64_t kFewestChannels = 4;  // That a kernel can transpose in vectors.
    std::vector<View> flat = coalesce_together(merged, false);
    if (flat[0].stride(-2) == 1 && flat[0].extent(-2) >= kFewestChannels) merged = std::move(flat);
  }
  add(Copy{merged[0]}, merged[1]);
}

View Emitter::dense_copy(DType dtype, const View& view) {
  std::vector<MadeCopy>& copies = copies_[view.buffer];
  for (const MadeCopy& made : copies) {
    if (made.from == view && this->dtype(made.to) == dtype) return made.to;
  }
  if (is_constant(view))
    return copies.emplace_back(MadeCopy{view, constant(read(view).cast(dtype))}).to;
  View result = temporary({dtype, view.shape()});
  copy(view, result);
  copies.push_back({view, result});
  return result;
}

View Emitter::as(DType dtype, const View& view) {
  if (this->dtype(view) == dtype) return view;
  View distinct = view;  // What is broadcast is converted only once.
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.stride(axis) == 0) distinct.layout.shape[axis] = 1;
  }
  return dense_copy(dtype, distinct).broadcast(view.shape());
}

View Emitter::as_dense(DType dtype, const View& view) {
  return this->dtype(view) == dtype && view.is_dense() ? view : dense_copy(dtype, view);
}

View Emitter::with_dense_rows(const View& view) {
  return view.has_dense_rows() && dtype(view) == DType::kF32 ? view : dense_copy(DType::kF32, view);
}

View Emitter::through(const View& view, const Strided& op) {
  if (auto direct = view.through(op)) return std::move(*direct);
  return dense_copy(dtype(view), view).through(op).value();
}

View Emitter::reshaped(const View& view, const Shape& shape) {
  if (auto direct = view.reshaped(shape)) return std::move(*direct);
  return dense_copy(dtype(view), view).reshaped(shape).value();
}

void Emitter::name(const std::string& name, const View& view) {
  if (name.empty() || program_.operators.size() == 0) return;
  const auto last = static_cast<OperatorId>(program_.operators.size() - 1);
  if (program_.operators[last].whole.out.buffer == view.buffer)
    program_.tensors.push_back({name, view, last});
}

void Emitter::output(const std::string& name, const TensorType& type, const View& view) {
  const int index = static_cast<int>(program_.outputs.size());
  program_.outputs.push_back({name, type});
  if (type.count() == 0) return;
  BufferId whole = view.buffer;
  const Buffer& source = program_.buffers[whole];
  if (source.kind != Buffer::Kind::kTemporary || source.dtype != type.dtype ||
      !is_identity(view.layout, source.count)) {
    set_origin({name, "output"});
    const View result = temporary(type);
    copy(view, result);
    whole = result.buffer;
  }
  program_.buffers[whole].kind = Buffer::Kind::kOutput;
  program_.buffers[whole].index = index;
}

Program Emitter::finish() && {
  IdVector<BufferId, bool> is_needed(program_.buffers.size());
  for (const Operator& op : program_.operators) {
    for_each_read(op.whole, {}, [&](const View& view) { is_needed[view.buffer] = true; });
  }
  for (const Weight& weight : program_.weights) {
    for (const View& part : weight.parts) is_needed[part.buffer] = true;
  }
  for (const BufferId id : program_.buffers.ids()) {
    if (!is_needed[id]) program_.buffers[id].contents.reset();
  }
  return std::move(program_);
}

}  // namespace tw::tiled
