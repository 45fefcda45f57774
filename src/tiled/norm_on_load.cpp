#include <algorithm>

#include "tiled/operators.h"

namespace tw::tiled {
namespace {

/// With more, normalising again in each product costs more than a task and its wait do.
constexpr std::int64_t kMostRows = 8;

bool is_readers_whole_left(const Tile& reader, const View& normal) {
  const auto* product = std::get_if<Product>(&reader.work);
  return product != nullptr && !product->windows && product->left.buffer == normal.buffer &&
         product->left.is_dense() && product->left.shape() == normal.shape() &&
         std::ranges::count(accesses(reader).reads, normal.buffer, &View::buffer) == 1;
}

}  // namespace

Program with_norms_on_load(Program program) {
  IdVector<BufferId, std::vector<OperatorId>> readers(program.buffers.size());
  for (const OperatorId id : program.operators.ids()) {
    for (const View& view : accesses(program.operators[id].whole).reads)
      readers[view.buffer].push_back(id);
  }
  IdVector<OperatorId, Operator> kept;
  IdVector<OperatorId, std::optional<OperatorId>> renumbered;
  for (const OperatorId own : program.operators.ids()) {
    Operator& op = program.operators[own];
    const auto* norm = std::get_if<Norm>(&op.whole.work);
    const View& out = op.whole.out;
    const auto can_take = [&](OperatorId id) {
      return is_readers_whole_left(program.operators[id].whole, out);
    };
    if (norm == nullptr || out.rank() != 2 || out.extent(0) > kMostRows ||
        program.buffers[out.buffer].kind != Buffer::Kind::kTemporary ||
        !std::ranges::all_of(readers[out.buffer], can_take)) {
      renumbered.add(kept.add(std::move(op)));
      continue;
    }
    for (const OperatorId id : readers[out.buffer]) {
      auto& product = std::get<Product>(program.operators[id].whole.work);
      product.left = norm->x;
      product.norm = Product::LeftNorm{norm->form, norm->gain, norm->bias};
    }
    renumbered.add({});
  }
  program.operators = std::move(kept);
  std::erase_if(program.tensors,
                [&](const Program::Named& named) { return !renumbered[named.after]; });
  for (Program::Named& named : program.tensors) named.after = renumbered[named.after].value();
  return program;
}

}  // namespace tw::tiled
