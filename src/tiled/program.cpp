#include "tiled/program.h"

#include "support/overloaded.h"

namespace tw::tiled {
namespace {

/// How an operand follows a box of the result.
enum class Follows : std::uint8_t { kAll, kRows, kColumns, kStack, kFirstAxis, kWindows, kNothing };

/// Calls `visit(view, follows)` on each operand of the work, which may be const.
template <class AnyWork, class Visit>
void for_each_operand(AnyWork& work, Visit visit) {
  using enum Follows;
  const auto in_expression = [&](auto& expression) {
    for (auto& step : expression.steps) {
      for (auto& argument : step.arguments) {
        if (auto* view = std::get_if<View>(&argument)) visit(*view, kAll);
      }
    }
  };
  match(
      work,
      [&](graph::Is<Product> auto& op) {
        auto* by_channel = std::get_if<Product::ByChannel>(&op.right);
        visit(op.left, op.windows ? kWindows : kRows);
        if (by_channel && by_channel->weights) visit(*by_channel->weights, kColumns);
        if (auto* right = std::get_if<View>(&op.right)) visit(*right, kColumns);
        in_expression(op.epilogue);
        for (std::size_t i = 0; op.rounding && i < op.rounding->size(); ++i)
          visit((*op.rounding)[i], kNothing);
        if (!op.norm) return;
        visit(op.norm->gain, kNothing);
        visit(op.norm->bias, kNothing);
      },
      [&](graph::Is<Attention> auto& op) {
        visit(op.query, kRows);
        visit(op.key, kStack);
        visit(op.value, kStack);
        if (op.mask) visit(*op.mask, kRows);
        if (op.keep) visit(*op.keep, kRows);
      },
      [&](graph::Is<Norm> auto& op) {
        visit(op.x, kRows);
        visit(op.gain, kNothing);
        visit(op.bias, kNothing);
      },
      [&](graph::Is<Rotation> auto& op) {
        for (auto* view : {&op.x, &op.cosines, &op.sines}) visit(*view, kRows);
      },
      [&](graph::Is<Append> auto& op) {
        visit(op.key, kFirstAxis);
        visit(op.value, kFirstAxis);
      },
      [&](graph::Is<PagedAttention> auto& op) {
        visit(op.query, kRows);
        visit(op.cache, kFirstAxis);
        if (op.first_keys) visit(*op.first_keys, kNothing);
      },
      [&](graph::Is<PackedAttention> auto& op) {
        visit(op.query, kRows);
        visit(op.key, kStack);
        visit(op.value, kStack);
        if (op.bias) visit(*op.bias, kStack);
      },
      [&](graph::Is<Extremes> auto& op) { visit(op.x, kRows); },
      [&](graph::Is<Softmax> auto& op) { visit(op.x, kRows); },
      [&](graph::Is<Reduce> auto& op) { visit(op.x, kRows); },
      [&](graph::Is<Pointwise> auto& op) { in_expression(op.expression); },
      [&](graph::Is<Copy> auto& op) { visit(op.from, kAll); },
      [&](graph::Is<Gather> auto& op) {
        visit(op.data, kNothing);
        visit(op.indices, op.is_lookup() ? kRows : kNothing);
        visit(op.all_indices, kNothing);
      },
      [&](graph::Is<Interpret> auto& op) {
        for (auto& view : op.operands) visit(view, kNothing);
      });
}

void narrow_image(View& image, const Product& op, const Box& box) {
  if (box.empty()) return;
  const auto [first, last] = op.windows.value().reach_of(box[0].first, box[0].count);
  Box pixels{{first, last - first + 1}};
  if (box.size() > 1 && std::holds_alternative<Product::ByChannel>(op.right))
    pixels.push_back(box[1]);
  image = image.within(pixels);
}

void narrow(View& view, Follows follows, const Tile& whole, const Box& box) {
  if (follows == Follows::kWindows) return narrow_image(view, std::get<Product>(whole.work), box);
  const std::size_t rank = whole.out.rank();
  for (std::size_t axis = 0; axis < box.size() && follows != Follows::kNothing; ++axis) {
    const bool is_rows = axis + 2 == rank;
    const bool is_columns = axis + 1 == rank;
    if ((axis > 0 && follows == Follows::kFirstAxis) ||
        (is_rows && (follows == Follows::kColumns || follows == Follows::kStack)) ||
        (is_columns && (follows == Follows::kRows || follows == Follows::kStack)))
      continue;
    view.layout.offset += box[axis].first * view.layout.strides[axis];
    view.layout.shape[axis] = box[axis].count;
  }
}

}  // namespace

Tile part_of(const Tile& whole, const Box& box) {
  const std::size_t rank = whole.out.rank();
  Tile part{whole.work, whole.out.within(box)};
  for_each_operand(part.work,
                   [&](View& view, Follows follows) { narrow(view, follows, whole, box); });
  if (auto* product = std::get_if<Product>(&part.work); product && box.size() == rank) {
    if (auto* columns = std::get_if<Product::Columns>(&product->right))
      columns->first += box.back().first;
  }
  if (auto* product = std::get_if<Product>(&part.work);
      product && product->windows && !box.empty()) {
    Windows& windows = *product->windows;
    windows.first_pixel += windows.reach_of(box[0].first, box[0].count).first;
    windows.first_row += box[0].first;
  }
  if (auto* attention = std::get_if<Attention>(&part.work); attention && box.size() + 1 >= rank)
    attention->form.past += box[rank - 2].first;
  if (auto* paged = std::get_if<PagedAttention>(&part.work); paged && box.size() > 1)
    paged->first_row += box[1].first;
  if (auto* packed = std::get_if<PackedAttention>(&part.work); packed && box.size() > 1)
    packed->first_row += box[1].first;
  return part;
}

Accesses accesses(const Tile& whole, const Box& box) {
  Accesses found{{}, whole.out.within(box)};
  for_each_operand(whole.work, [&](const View& view, Follows follows) {
    narrow(found.reads.emplace_back(view), follows, whole, box);
  });
  return found;
}

std::string_view kernel_name(const Work& work) {
  using Name = std::string_view;
  return match(
      work,
      [](const Product& op) -> Name {
        const auto* by_channel = std::get_if<Product::ByChannel>(&op.right);
        if (by_channel != nullptr) return by_channel->weights ? "depthwise" : "pool";
        return op.windows ? "conv" : "gemm";
      },
      [](const Attention&) -> Name { return "attention"; },
      [](const Norm& op) -> Name { return op.form.centred ? "layer_norm" : "rms_norm"; },
      [](const Rotation&) -> Name { return "rotary"; },
      [](const Append&) -> Name { return "append"; },
      [](const PagedAttention&) -> Name { return "paged_attention"; },
      [](const PackedAttention&) -> Name { return "packed_attention"; },
      [](const Extremes&) -> Name { return "extremes"; },
      [](const Softmax&) -> Name { return "softmax"; },
      [](const Reduce&) -> Name { return "reduce"; },
      [](const Pointwise& op) { return name_of(op.expression.steps.back().function); },
      [](const Copy&) -> Name { return "copy"; }, [](const Gather&) -> Name { return "gather"; },
      [](const Interpret&) -> Name { return "interpret"; });
}

}  // namespace tw::tiled
