#include "report/ipu_memory.h"

#include <algorithm>
#include <array>
#include <set>

namespace tw::report {
namespace {

using ipu::Address;

class MemoryMap {
 public:
  explicit MemoryMap(const ipu::Chip& chip) : chip_(chip), blocks_(chip.target.tiles) {
    const auto last = static_cast<std::uint32_t>(std::max<std::size_t>(chip.steps.size(), 1) - 1);
    for (const ipu::Chip::Segment& s : chip.segments) {
      add(s.tile, s.address, s.bytes,
          s.weight < 0 ? Held{"exchange rows", "rows", 0, last}
                       : Held{chip.weight_names[s.weight], "weight", 0, last, s.layers});
    }
    if (chip.notes) {
      constexpr std::array kKinds{"activation", "weight copy", "staging", "input"};
      for (const ipu::Notes::Buffer& b : chip.notes->buffers) {
        add(b.tile, b.address, b.bytes,
            {chip.notes->tensor_names[b.tensor], kKinds[index_of(b.kind)], b.first, b.last});
      }
    }
    for (std::vector<Block>& blocks : blocks_)
      std::ranges::stable_sort(blocks, {}, &Block::address);
  }

  /// Finds the tensors that a step touches from the addresses in its calls and transfers.
  void note_uses(std::uint32_t step, std::uint32_t op) {
    std::vector<std::vector<Block>> alive(blocks_.size());
    for (std::size_t tile = 0; tile < blocks_.size(); ++tile) {
      std::ranges::copy_if(blocks_[tile], std::back_inserter(alive[tile]), [&](const Block& block) {
        return tensors_[block.tensor].first <= step && step <= tensors_[block.tensor].last;
      });
    }
    std::vector<bool> used(tensors_.size());
    const auto touch = [&](ipu::Tile tile, Address address) {
      const std::vector<Block>& blocks = alive[index_of(tile)];
      const auto after = std::ranges::upper_bound(blocks, address, {}, &Block::address);
      if (after != blocks.begin() && address - after[-1].address < after[-1].bytes)
        used[after[-1].tensor] = true;
    };
    if (const auto* exchange = std::get_if<ipu::ExchangeStep>(&chip_.steps[step].work)) {
      for (const ipu::Transfer& t : exchange->traffic.transfers) touch(t.source, t.address);
      for (const ipu::Destination& to : exchange->traffic.destinations) touch(to.tile, to.address);
    } else {
      for (const auto& entry : std::get<ipu::ComputeStep>(chip_.steps[step].work).calls) {
        for (const ipu::Operand& operand : entry.call.operands) {
          if (operand.in_memory()) touch(entry.tile, operand.address);
        }
      }
    }
    for (std::size_t tensor = 0; tensor < used.size(); ++tensor) {
      if (used[tensor]) users_[tensor].insert(op);
    }
  }

  Json tensors() const {
    Json list = Json::array();
    for (const Held& tensor : tensors_) {
      list.push_back({{"name", tensor.name},
                      {"kind", tensor.kind},
                      {"first", tensor.first},
                      {"last", tensor.last},
                      {"layers", tensor.layers},
                      {"ops", users_[list.size()]}});
    }
    return list;
  }

  Json blocks() const {
    Json tiles = Json::array();
    for (const std::vector<Block>& blocks : blocks_) {
      std::vector<std::uint32_t> numbers;
      Address previous = 0;
      for (const Block& block : blocks) {
        numbers.insert(numbers.end(), {block.tensor, block.address - previous, block.bytes});
        previous = block.address;
      }
      tiles.push_back(numbers);
    }
    return tiles;
  }

 private:
  struct Held {
    std::string_view name;
    std::string_view kind;
    std::uint32_t first;
    std::uint32_t last;
    int layers = 1;

    auto operator<=>(const Held&) const = default;
  };
  struct Block {
    std::uint32_t tensor;
    Address address;
    std::uint32_t bytes;
  };

  void add(ipu::Tile tile, Address address, std::uint32_t bytes, const Held& tensor) {
    const auto [entry, fresh] = numbers_.try_emplace(tensor, numbers_.size());
    if (fresh) {
      tensors_.push_back(tensor);
      users_.emplace_back();
    }
    blocks_[index_of(tile)].push_back({entry->second, address, bytes});
  }

  const ipu::Chip& chip_;
  std::map<Held, std::uint32_t> numbers_;
  std::vector<Held> tensors_;
  std::vector<std::set<std::uint32_t>> users_;  // Of each tensor.
  std::vector<std::vector<Block>> blocks_;      // Of each tile.
};

}  // namespace

Json memory_json(const ipu::Chip& chip, const Breakdown& breakdown) {
  MemoryMap map(chip);
  for (std::uint32_t step = 0; step < chip.steps.size(); ++step)
    map.note_uses(step, breakdown.steps[step].op);
  return {{"sram_start", ipu::kSramStart},
          {"rows_start", ipu::kRowsStart},
          {"interleaved_start", ipu::kInterleavedStart},
          {"tensors_end", chip.target.machine.tensors_end()},
          {"sram_end", chip.target.machine.sram_end()},
          {"element_bytes", ipu::kElementBytes},
          {"fetch_ahead", ipu::kFetchAhead},
          {"tile_bytes", chip.tile_bytes},
          {"tensors", map.tensors()},
          {"blocks", map.blocks()}};
}

}  // namespace tw::report
