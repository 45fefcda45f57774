#include <algorithm>

#include "tiled/operators.h"

namespace tw::tiled {
namespace {

/// With more, normalising again in each product costs more than a task and its wait do.
constexpr std::int64_t kMostRows = 8;

bool is_short_norm(const Operator& op) {
  const View& out = op.whole.out;
  return std::holds_alternative<Norm>(op.whole.work) && out.rank() == 2 &&
         out.extent(0) <= kMostRows;
}

bool is_readers_whole_left(const Tile& reader, const View& normal) {
  const auto* product = std::get_if<Product>(&reader.work);
  return product != nullptr && product->left.buffer == normal.buffer && product->left.is_dense() &&
         product->left.shape() == normal.shape() &&
         std::ranges::count(accesses(reader).reads, normal.buffer, &View::buffer) == 1;
}

}  // namespace

Program with_norms_on_load(Program program) {
  if (std::ranges::none_of(program.operators, is_short_norm)) return program;
  IdVector<BufferId, std::vector<OperatorId>> readers(program.buffers.size());
  for (const OperatorId id : program.operators.ids()) {
    for_each_read(program.operators[id].whole, {},
                  [&](const View& view) { readers[view.buffer].push_back(id); });
  }
  IdVector<OperatorId, bool> keep(program.operators.size(), true);
  for (const OperatorId own : program.operators.ids()) {
    Operator& op = program.operators[own];
    const auto* norm = std::get_if<Norm>(&op.whole.work);
    const View& out = op.whole.out;
    const auto can_take = [&](OperatorId id) {
      return is_readers_whole_left(program.operators[id].whole, out);
    };
    if (!is_short_norm(op) || program.buffers[out.buffer].kind != Buffer::Kind::kTemporary ||
        !std::ranges::all_of(readers[out.buffer], can_take))
      continue;
    for (const OperatorId id : readers[out.buffer]) {
      auto& product = std::get<Product>(program.operators[id].whole.work);
      product.left = norm->x;
      product.norm = Product::LeftNorm{norm->form, norm->gain, norm->bias};
    }
    keep[own] = false;
  }
  keep_operators(program, keep);
  return program;
}

}  // namespace tw::tiled
