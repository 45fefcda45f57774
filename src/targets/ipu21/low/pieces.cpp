#include "targets/ipu21/low/pieces.h"

#include <algorithm>

#include "targets/ipu21/target/cost.h"

namespace tw::ipu::low {
namespace {

/// Receiving a piece takes two controls, so much shorter ones are better rearranged locally.
constexpr std::int64_t kShortPieceBytes = 8;

/// Finds the source of every element of one cell.
class PieceFinder {
 public:
  PieceFinder(const PieceSources& sources, const mid::Conversion& conversion, int cell)
      : sources_(sources),
        view_(*conversion.from),
        layout_(sources.plan.values[conversion.to].layout),
        origin_(layout_.origin(cell)),
        format_(layout_.format(cell, sources.plan.values[conversion.to].dtype)) {}

  /// In order of destination, and joined where they touch at both ends.
  std::vector<Piece> find() && {
    const Index3 shape = layout_.shape();
    const Index3& extent = format_.extent;
    for (Index3 at{}; at[kMatrix] < extent[kMatrix]; ++at[kMatrix]) {
      for (std::int64_t strip = 0; strip < extent[kColumn]; strip += format_.strip_columns()) {
        const std::int64_t end = std::min(strip + format_.strip_columns(), extent[kColumn]);
        for (at[kRow] = 0; at[kRow] < extent[kRow]; ++at[kRow]) {
          const std::int64_t row_start =
              ((origin_[kMatrix] + at[kMatrix]) * shape[kRow] + origin_[kRow] + at[kRow]) *
                  shape[kColumn] +
              origin_[kColumn];
          for (at[kColumn] = strip; at[kColumn] < end;)
            at[kColumn] += add(at, row_start + at[kColumn], end - at[kColumn]);
          if (end == extent[kColumn]) pad_row();
          at[kRow] += add_rows_below(at[kRow], row_start + strip);
        }
        pad_strip();
      }
    }
    return std::move(pieces_);
  }

 private:
  /// Where the elements that were added last lie in their source.
  struct Tail {
    ShardFormat format;
    Index3 first;
    std::int64_t count;
    std::int64_t tensor_columns;
    bool zero_padded;

    std::int64_t left_in_strip() const {
      return format.strip_columns() - first[kColumn] % format.strip_columns();
    }
    std::int64_t left_in_row() const { return format.extent[kColumn] - first[kColumn]; }
    std::int64_t rows_below() const { return format.extent[kRow] - 1 - first[kRow]; }
    bool ends_row() const { return count == left_in_row(); }
    bool fills_strip() const { return count == format.strip_columns(); }
  };

  /// A run that is contiguous in its tensor often gives many pieces, and is looked up only once.
  mid::StoredRun resolve(std::int64_t index, std::int64_t count) {
    const auto& [value, known] = run_;
    const std::int64_t passed = index - run_index_;
    if (known.stride == 1 && passed >= 0 && passed < known.count)
      return {value, {known.index + passed, 1, std::min(count, known.count - passed)}};
    run_index_ = index;
    return run_ = mid::resolve(view_, {index, 1, count});
  }

  /// Adds a piece of up to `count` elements, and returns how many it has.
  std::int64_t add(const Index3& at, std::int64_t index, std::int64_t count) {
    const auto [id, run] = resolve(index, count);
    const mid::Value& value = sources_.plan.values[id];
    const Index3 shape = value.layout.shape();
    const std::int64_t row = run.index / shape[kColumn];
    Index3 element{row / shape[kRow], row % shape[kRow], run.index % shape[kColumn]};
    if (id != cell_value_ || !cell_.holds(element)) cell_ = value.layout.cell_holding(element);
    cell_value_ = id;
    for (const Axis axis : {kMatrix, kRow, kColumn}) element[axis] -= cell_.origin[axis];
    const ShardFormat format{value.dtype, value.layout.order, cell_.extent};

    tail_ = {format, element, 0, shape[kColumn], sources_.zero_padded[id]};
    tail_.count = count =
        std::min({run.stride == 1 ? run.count : 1, tail_.left_in_strip(), tail_.left_in_row()});
    const std::int64_t size = format.element_bytes();

    const BufferId buffer =
        sources_.shards[id][static_cast<std::size_t>(cell_.number) * value.layout.replicas];
    const Piece piece{{buffer, static_cast<std::uint32_t>(format.offset(element))},
                      static_cast<std::uint32_t>(format_.offset(at)),
                      static_cast<std::uint32_t>(count * size)};
    Piece* last = pieces_.empty() ? nullptr : &pieces_.back();
    if (last && last->to + last->bytes == piece.to &&
        Ref{last->from.buffer, last->from.offset + last->bytes} == piece.from) {
      last->bytes += piece.bytes;
    } else {
      pieces_.push_back(piece);
    }
    return count;
  }

  /// Lets a row's last piece run on into the padding, which completes its last word and may join
  /// it to the next row. Panels need zeros there; the padding of rows is never read.
  void pad_row() {
    Piece& last = pieces_.back();
    const std::int64_t end = last.to + last.bytes;
    const std::int64_t room = round_up(end, format_.pitch()) - end;
    const std::int64_t slack = (tail_.left_in_strip() - tail_.count) * format_.element_bytes();
    const std::int64_t padding = tail_.ends_row() ? slack : 0;
    if (format_.order != Order::kRows) {
      if (tail_.zero_padded) last.bytes += std::min(room, padding);
    } else {
      last.bytes += padding >= room ? room : std::min(room % kWordBytes, slack);
    }
  }

  /// Where both ends store the same whole strip, extends the last piece over as many more rows as
  /// simply follow it, and returns how many.
  std::int64_t add_rows_below(std::int64_t row, std::int64_t index) {
    const std::int64_t width = layout_.shape()[kColumn];
    if (!tail_.fills_strip() || tail_.format.pitch() != format_.pitch() ||
        tail_.tensor_columns != width)
      return 0;
    std::int64_t rows = std::min(tail_.rows_below(), format_.extent[kRow] - 1 - row);
    if (rows == 0) return 0;
    const mid::Run run = mid::resolve(view_, {index, 1, rows * width + tail_.count}).run;
    rows = run.stride == 1 ? std::min(rows, (run.count - tail_.count) / width) : 0;
    pieces_.back().bytes += rows * format_.pitch();
    tail_.first[kRow] += rows;
    return rows;
  }

  /// The rows that pad a strip of weights come along too, if the source ends in such rows.
  void pad_strip() {
    Piece& last = pieces_.back();
    const bool only_zeros_follow =
        tail_.zero_padded && tail_.rows_below() == 0 && (tail_.ends_row() || tail_.fills_strip());
    const bool in_step = tail_.format.pitch() == format_.pitch() &&
                         tail_.left_in_strip() == format_.strip_columns() &&
                         (last.to + last.bytes) % format_.pitch() == 0;
    if (!only_zeros_follow || !in_step) return;
    last.bytes += format_.pitch() * std::min(tail_.format.padded_rows() - tail_.format.extent[kRow],
                                             format_.padded_rows() - format_.extent[kRow]);
  }

  const PieceSources& sources_;
  const mid::View& view_;
  const mid::Layout& layout_;
  Index3 origin_;
  ShardFormat format_;
  std::vector<Piece> pieces_;
  Tail tail_{};
  // What was looked up last.
  std::int64_t run_index_ = 0;
  mid::StoredRun run_{};
  mid::ValueId cell_value_{};
  mid::Layout::Cell cell_{};
};

void find_gaps(const std::vector<Piece>& pieces, std::uint32_t cell_bytes, CellFill& fill) {
  std::uint32_t first = cell_bytes;
  std::uint32_t last = 0;
  std::uint32_t covered = 0;
  const auto reach = [&](std::uint32_t offset) {
    if (offset == covered) return;
    first = std::min(first, covered);
    last = offset;
  };
  for (const Piece& piece : pieces) {
    reach(piece.to);
    covered = piece.to + piece.bytes;
  }
  reach(cell_bytes);
  if (last == 0) return;
  fill.zero_offset = round_down(first, kVectorAlignment);
  fill.zero_bytes = round_up(last, kVectorAlignment) - fill.zero_offset;
}

/// Delivers the words that the pieces lie in, as their senders store them.
void stage(std::vector<Piece> pieces, CellFill& fill) {
  std::ranges::stable_sort(pieces, {}, &Piece::from);
  for (Piece& piece : pieces) {
    // Spans are whole 8-byte words, so that the copies are as well aligned as the pieces were.
    const auto start = static_cast<std::uint32_t>(round_down(piece.from.offset, kVectorAlignment));
    const auto end =
        static_cast<std::uint32_t>(round_up(piece.from.offset + piece.bytes, kVectorAlignment));
    Piece* span = fill.deliveries.empty() ? nullptr : &fill.deliveries.back();
    if (!span || span->from.buffer != piece.from.buffer ||
        span->from.offset + span->bytes < start) {
      span =
          &fill.deliveries.emplace_back(Piece{{piece.from.buffer, start}, fill.staging_bytes, 0});
    }
    span->bytes = std::max(span->bytes, end - span->from.offset);
    fill.staging_bytes = span->to + span->bytes;
    piece.from = {{}, span->to + piece.from.offset - span->from.offset};
  }
  fill.rearrangements = std::move(pieces);
}

/// Joins neighbours in the list that are evenly spaced at both ends.
std::vector<Call> strided_blocks(const std::vector<Piece>& pieces, Tile tile, BufferId to) {
  std::vector<Call> calls;
  for (std::size_t i = 0; i < pieces.size();) {
    const Piece& first = pieces[i];
    std::int64_t to_pitch = 0;
    std::int64_t from_pitch = 0;
    std::int32_t rows = 1;
    for (++i; i < pieces.size() && pieces[i].bytes == first.bytes &&
              pieces[i].from.buffer == first.from.buffer;
         ++i, ++rows) {
      const std::int64_t to_step = std::int64_t{pieces[i].to} - pieces[i - 1].to;
      const std::int64_t from_step =
          std::int64_t{pieces[i].from.offset} - pieces[i - 1].from.offset;
      if (rows == 1 ? to_step < 0 || from_step < 0 : to_step != to_pitch || from_step != from_pitch)
        break;
      to_pitch = to_step;
      from_pitch = from_step;
    }
    const auto operand = [](Address offset, std::int64_t pitch) {
      return Operand{.form = Operand::Form::kFull,
                     .address = offset,
                     .pitch = static_cast<std::int32_t>(pitch)};
    };
    calls.push_back(
        {tile,
         {.kernel = Kernel::kCopy,
          .rows = rows,
          .columns = static_cast<std::int32_t>(first.bytes),
          .operands = {operand(first.to, to_pitch), operand(first.from.offset, from_pitch)}},
         {to, first.from.buffer}});
  }
  return calls;
}

}  // namespace

CellFill plan_fill(const PieceSources& sources, const mid::Conversion& conversion, int cell,
                   const Options& options) {
  const mid::Value& result = sources.plan.values[conversion.to];
  const std::int64_t cell_bytes = result.layout.format(cell, result.dtype).bytes();
  std::vector<Piece> pieces = PieceFinder(sources, conversion, cell).find();
  CellFill direct;
  if (result.layout.order != Order::kRows && !result.keeps_padding)
    find_gaps(pieces, cell_bytes, direct);

  const bool whole_words = std::ranges::all_of(
      pieces, [](const Piece& p) { return (p.from.offset | p.to | p.bytes) % kWordBytes == 0; });
  const std::int64_t count = std::ssize(pieces);
  constexpr std::int64_t kFewPieces = 32;
  if (!whole_words || count > options.most_fragments ||
      (count > kFewPieces && count * kShortPieceBytes > cell_bytes)) {
    CellFill staged = direct;
    stage(pieces, staged);
    if (!whole_words || 2 * std::ssize(staged.deliveries) <= count) return staged;
  }
  direct.deliveries = std::move(pieces);
  return direct;
}

Price total_price(const std::vector<Call>& calls) {
  Price total;
  for (const Call& entry : calls) total = total + ipu21_price(entry.call);
  return total;
}

std::vector<Call> copy_calls(std::vector<Piece> pieces, Tile tile, BufferId to) {
  std::ranges::sort(pieces, {}, &Piece::to);
  std::vector<Call> by_destination = strided_blocks(pieces, tile, to);
  std::ranges::stable_sort(pieces, {}, &Piece::from);
  std::vector<Call> by_source = strided_blocks(pieces, tile, to);
  return total_price(by_source) < total_price(by_destination) ? by_source : by_destination;
}

}  // namespace tw::ipu::low
