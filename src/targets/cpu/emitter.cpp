#include "targets/cpu/emitter.h"

#include <xxhash.h>

#include <algorithm>

#include "targets/cpu/transfer.h"

namespace tw::cpu {

View Emitter::add_buffer(Buffer buffer, const Shape& shape) {
  buffer.count = element_count(shape);
  return {program_.buffers.add(std::move(buffer)), dense(shape)};
}

View Emitter::input(int index, const TensorType& type) {
  return add_buffer({.kind = Buffer::Kind::kInput, .dtype = type.dtype, .index = index},
                    type.shape);
}

View Emitter::weight(const std::string& name, const TensorType& type) {
  View view = add_buffer({.kind = Buffer::Kind::kConstant, .dtype = type.dtype}, type.shape);
  weight_names_[view.buffer] = name;
  return view;
}

/// Equal constants share a buffer, since exporters give each layer its own copy of a mask.
View Emitter::constant(const Tensor& tensor) {
  const std::size_t hash = XXH3_64bits(tensor.bytes().data(), tensor.bytes().size());
  for (auto [known, end] = constants_by_hash_.equal_range(hash); known != end; ++known) {
    if (program_.buffers[known->second].constant == tensor)
      return {known->second, dense(tensor.shape())};
  }
  View view =
      add_buffer({.kind = Buffer::Kind::kConstant, .dtype = tensor.dtype(), .constant = tensor},
                 tensor.shape());
  constants_by_hash_.emplace(hash, view.buffer);
  return view;
}

View Emitter::temporary(const TensorType& type, const Shape& order) {
  View view = add_buffer({.dtype = type.dtype}, type.shape);
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis)
    view.layout.strides[*axis] = std::exchange(stride, stride * type.shape[*axis]);
  return view;
}

bool Emitter::is_constant(const View& view) const {
  return program_.buffers[view.buffer].kind == Buffer::Kind::kConstant;
}

Tensor Emitter::contents(BufferId buffer) {
  const auto name = weight_names_.find(buffer);
  return name != weight_names_.end() ? weights_.plain(name->second)
                                     : program_.buffers[buffer].constant.value();
}

Tensor Emitter::read(const View& view) { return read_strided(contents(view.buffer), view.layout); }

std::optional<Tensor> Emitter::in_file(const View& view) {
  if (!is_constant(view)) return {};
  Tensor whole = contents(view.buffer);
  return whole.is_in_file() ? std::optional(std::move(whole)) : std::nullopt;
}

const kernels::PackedMatrix* Emitter::pack(const View& matrix) {
  const auto name = weight_names_.find(matrix.buffer);
  return program_.packed_weights
      .emplace_back(name != weight_names_.end()
                        ? weights_.packed(name->second, matrix.layout)
                        : weights_.packed(contents(matrix.buffer), matrix.layout))
      .get();
}

void Emitter::add(Task task) {
  task.name.append(" ").append(origin_.name);
  program_.tasks.push_back(std::move(task));
}

void Emitter::for_each_tile(const std::vector<View>& views, bool whole_rows,
                            const std::function<void(const std::vector<View>&)>& add_tile) const {
  // Rows that are long enough for a vector loop stay rows, and so are cut as a product's are.
  constexpr std::int64_t kLongRow = 64;
  const bool long_rows = views[0].rank() > 0 && views[0].extent(-1) >= kLongRow;
  const std::vector<View> merged = coalesce_together(views, whole_rows || long_rows);
  Shape shape = merged[0].shape();
  const std::int64_t tasks = tiling_.light_tasks(merged[0].count() / shape.back(), shape.back());
  if (whole_rows) shape.pop_back();
  for (const Box& box : cut(shape, tasks)) {
    std::vector<View> tiles = merged;
    for (View& tile : tiles) tile = tile.within(box);
    add_tile(tiles);
  }
}

void Emitter::copy(const View& from, const View& to) {
  const Shape order = axes_by_stride(to);
  for_each_tile({from.permuted(order), to.permuted(order)}, false, [&](const auto& tiles) {
    add({"copy",
         {tiles[0]},
         tiles[1],
         [views = std::array{tiles[0], tiles[1]}, source = dtype(from),
          target = dtype(to)](const Frame& frame) { transfer(frame, views, source, target); }});
  });
}

View Emitter::dense_copy(DType dtype, const View& view) {
  std::vector<Copy>& copies = copies_[view.buffer];
  for (const Copy& made : copies) {
    if (made.from == view && this->dtype(made.to) == dtype) return made.to;
  }
  if (is_constant(view))
    return copies.emplace_back(Copy{view, constant(read(view).cast(dtype))}).to;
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

void Emitter::name(const std::string& name, const View& view) {
  const bool just_made =
      !program_.tasks.empty() && program_.tasks.back().writes.buffer == view.buffer;
  if (just_made && !name.empty()) program_.tensors.push_back({name, view, program_.tasks.size()});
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
  IdVector<BufferId, bool> is_read(program_.buffers.size());
  for (const Task& task : program_.tasks) {
    for (const View& view : task.reads) is_read[view.buffer] = true;
  }
  for (const BufferId id : program_.buffers.ids()) {
    Buffer& buffer = program_.buffers[id];
    if (buffer.kind != Buffer::Kind::kConstant) continue;
    buffer.constant = is_read[id] ? std::optional(contents(id)) : std::nullopt;
  }
  return std::move(program_);
}

}  // namespace tw::cpu
