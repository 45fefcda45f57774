// How a product with packed weights uses shared memory, and in which order its weights come.

#include <algorithm>
#include <bit>

#include "support/arithmetic.h"
#include "targets/cuda/binding.h"

namespace tw::gpu {
namespace {

using tiled::Product;

/// A chunk has to end where a mixed run does.
constexpr Int kBlocksInRun = kMixedRun / kBlockRows;

PackedProduct::Reading reading_of(const PackedProduct& op, const Decoding& decoding) {
  using Reading = PackedProduct::Reading;
  const Left& left = op.left;
  if (left.parts.count != 0) return Reading::kMerged;
  if (!left.is_vector || left.windows.channels != 0) return Reading::kAny;
  if (left.gain == nullptr && !decoding.is_mixed) return Reading::kDense;
  return op.rows <= kFewRows && left.bias == nullptr ? Reading::kWithGain : Reading::kOtherVectors;
}

PackedProduct::Matrix arguments_of(const MatrixAt& matrix, const PackedProduct& op) {
  return {matrix.decoding, narrow(matrix.blocks), matrix.packing, reading_of(op, matrix.decoding)};
}

std::uintptr_t address_of(const MatrixAt& matrix, std::int64_t strip, std::int64_t block) {
  return reinterpret_cast<std::uintptr_t>(matrix.data) + strip * matrix.strip_bytes() +
         block * block_bytes(matrix.packing);
}

bool take_the_same_chunk(const MatrixAt& a, const MatrixAt& b) {
  return (a.packing == Packing::kBF16) == (b.packing == Packing::kBF16) &&
         a.decoding.is_mixed == b.decoding.is_mixed && a.decoding.balance == b.decoding.balance;
}

bool is_all_zeros(const tiled::Buffer& buffer) {
  return buffer.contents &&
         std::ranges::all_of(buffer.contents->span<std::byte>(),
                             [](std::byte bits) { return bits == std::byte{0}; });
}

/// The last view is most often a residual, which no prefetch before the gate can bring.
void load_last_view_early(PackedProduct& op) {
  Expression::Argument* last = nullptr;
  for (Expression::Step& step : std::span(op.epilogue.steps, op.epilogue.count)) {
    for (Expression::Argument& argument : step.arguments) {
      if (argument.kind == Expression::Argument::kView) last = &argument;
    }
  }
  if (last == nullptr) return;
  op.early = last->view;
  last->kind = Expression::Argument::kEarly;
}

PackedProduct::Ending ending_of(const PackedProduct& op) {
  using Ending = PackedProduct::Ending;
  using Argument = Expression::Argument;
  const Expression::Step& step = op.epilogue.steps[0];
  const auto takes = [&](Argument::Kind kind) {
    return std::ranges::count(step.arguments, kind, &Argument::kind) == 1;
  };
  if (op.epilogue.count == 0 && !op.has_gate) return Ending::kAddEarly;
  if (op.epilogue.count != 1 || !takes(Argument::kSoFar)) return Ending::kSteps;
  if (op.gate_steps == 1 && step.function == Function::kSilu) return Ending::kSiluGate;
  return !op.has_gate && step.function == Function::kAdd && takes(Argument::kEarly)
             ? Ending::kAddEarly
             : Ending::kSteps;
}

}  // namespace

bool Binder::defers_norm(const Product& op) const {
  return op.norm && !op.norm->form.centred && is_packed(op) && left_of(op, nullptr).is_vector &&
         is_all_zeros(plan_.program.buffers[op.norm->bias.buffer]);
}

Call Binder::packed_product(const Product& op, const Windows* windows,
                            const tiled::View& out) const {
  PackedProduct arguments{};
  arguments.left = left_of(op, windows);
  if (defers_norm(op)) arguments.left.bias = nullptr;
  arguments.out = operand(out);
  arguments.rows = narrow(out.extent(0));
  arguments.inner = narrow(op.inner);
  arguments.columns = narrow(out.extent(1));
  arguments.strips = narrow(ceil_div(out.extent(1), kStripColumns));
  arguments.row_bits = narrow(std::bit_width(static_cast<std::uint64_t>(arguments.rows - 1)));
  arguments.matrices[0] =
      arguments_of(at_.matrices[std::get<Product::Columns>(op.right).weight], arguments);
  return arguments.rows <= kFewRows ? few_row_product(op, arguments)
                                    : many_row_product(op, arguments);
}

/// A page is a stretch of one strip, and so one copy.
Call Binder::few_row_product(const Product& op, PackedProduct arguments) const {
  std::vector rights{std::get<Product::Columns>(op.right)};
  const MatrixAt& own = at_.matrices[rights[0].weight];
  if (op.gate) {
    const MatrixAt& gate = at_.matrices[rights.emplace_back(op.gate->right).weight];
    arguments.has_gate = true;
    arguments.gate_shares_chunk = take_the_same_chunk(own, gate);
    arguments.matrices[1] = arguments_of(gate, arguments);
    arguments.epilogue = expression(op.gate->epilogue);
    arguments.gate_steps = arguments.epilogue.count;
  }
  arguments.epilogue = expression(op.epilogue, arguments.epilogue);
  load_last_view_early(arguments);
  arguments.ending = ending_of(arguments);
  arguments.chunk_pitch = chunk_pitch(arguments.rows);

  const Int strips = narrow(std::ssize(rights)) * arguments.strips;
  const Int blocks = std::max(arguments.matrices[0].blocks, arguments.matrices[1].blocks);
  const Int sum_bytes = strips * arguments.rows * kWarps * kSumBytes;
  const Int room = (plan_.scratch_bytes - kProductNoteBytes - sum_bytes) / arguments.chunk_pitch;
  const Int unit = room >= blocks_in_page(own.packing) ? blocks_in_page(own.packing) : kWarps;
  static_assert(kWarps % kBlocksInRun == 0);
  arguments.chunk_blocks = blocks <= room ? blocks : room / unit * unit;

  Call call(Kernel::kFewRowProduct, arguments, product_cost(arguments.rows, op.inner, strips),
            used_bytes(arguments, arguments.epilogue));
  for (Int block = 0; block < blocks; block += arguments.chunk_blocks) {
    for (const Product::Columns& right : rights) {
      const MatrixAt& matrix = at_.matrices[right.weight];
      const std::size_t each = block_bytes(matrix.packing);
      const std::size_t bytes =
          each * std::min<std::int64_t>(arguments.chunk_blocks, matrix.blocks - block);
      for (Int strip = 0; strip < arguments.strips; ++strip) {
        call.staged.push_back(
            {{address_of(matrix, right.first / kStripColumns + strip, block), bytes, 1, bytes},
             each * blocks_in_page(matrix.packing)});
      }
    }
  }
  return call;
}

/// A page has some blocks of every strip, so that each warp can keep to one strip.
Call Binder::many_row_product(const Product& op, PackedProduct arguments) const {
  const auto [weight, first] = std::get<Product::Columns>(op.right);
  const MatrixAt& matrix = at_.matrices[weight];
  const Int blocks = arguments.matrices[0].blocks;
  arguments.chunk_pitch = chunk_pitch(1 << arguments.row_bits);
  const Int room = (plan_.scratch_bytes - kProductNoteBytes) / arguments.chunk_pitch;
  Int page_blocks =
      std::min({kPageBytes / arguments.strips / block_bytes(matrix.packing), room, blocks});
  if (matrix.decoding.is_mixed && blocks > room) page_blocks -= page_blocks % kBlocksInRun;
  arguments.page_blocks = page_blocks;
  arguments.chunk_blocks = blocks <= room ? blocks : room / page_blocks * page_blocks;
  arguments.epilogue = expression(op.epilogue);

  Call call(Kernel::kManyRowProduct, arguments,
            product_cost(arguments.rows, op.inner, arguments.strips),
            used_bytes(arguments, arguments.epilogue));
  const auto bytes = static_cast<std::size_t>(matrix.strip_bytes());
  call.staged = {{{address_of(matrix, first / kStripColumns, 0), bytes,
                   static_cast<std::size_t>(arguments.strips), bytes},
                  static_cast<std::size_t>(page_blocks * block_bytes(matrix.packing))}};
  return call;
}

}  // namespace tw::gpu
