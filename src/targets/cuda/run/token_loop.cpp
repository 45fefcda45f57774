#include "targets/cuda/run/token_loop.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "tiled/tiling.h"

namespace tw::gpu {
namespace {

using tiled::Buffer;

constexpr std::int64_t kLogitsInTask = 16 * kThreads;
constexpr std::int64_t kMostLoopRows = 64;
constexpr std::int64_t kCost = 1000;

/// A step's first input is its tokens, and its one output is its logits.
tiled::BufferId first_of(const tiled::Program& program, Buffer::Kind kind) {
  const auto found = std::ranges::find_if(program.buffers, [&](const Buffer& buffer) {
    return buffer.kind == kind && buffer.index == 0;
  });
  return static_cast<tiled::BufferId>(found - program.buffers.begin());
}

}  // namespace

bool TokenLoop::suits(const Plan& plan) {
  const tiled::Program& program = plan.program;
  if (program.caches.empty() || plan.stages.size() != 1) return false;
  const std::int64_t rows = program.buffers[first_of(program, Buffer::Kind::kInput)].count;
  return rows <= kMostLoopRows && program.outputs[0].type.shape[0] == rows;
}

TokenLoop::TokenLoop(const Plan& plan, const ProgramMemory& memory, Gpu& gpu)
    : gpu_(gpu),
      rows_(static_cast<Int>(plan.program.outputs[0].type.shape[0])),
      vocabulary_(static_cast<Int>(plan.program.outputs[0].type.shape[1])),
      parts_(std::min<Int>(ceil_div(vocabulary_, kLogitsInTask), kLanes)),
      logits_(reinterpret_cast<const float*>(
          memory.locations().buffers[first_of(plan.program, Buffer::Kind::kOutput)])),
      found_(rows_ * parts_),
      given_(sizeof(StopTokens) + kMostSteps * memory.input_bytes()),
      chosen_(1 + kMostSteps * rows_),
      advance_{found_.data(),
               parts_,
               static_cast<Int>(memory.input_bytes()),
               reinterpret_cast<const StopTokens*>(given_.data()),
               given_.data() + sizeof(StopTokens),
               memory.input_block(),
               reinterpret_cast<std::int64_t*>(
                   memory.locations().buffers[first_of(plan.program, Buffer::Kind::kInput)]),
               chosen_.data()} {
  gpu.wipe(given_);  // The last step copies a block that nobody has filled.
}

std::vector<TokenLoop::Search> TokenLoop::searches() const {
  std::vector<Search> all;
  for (Int row = 0; row < rows_; ++row) {
    for (const auto& [first, count] : tiled::cut(vocabulary_, parts_)) {
      const FindLikeliest arguments{logits_ + std::int64_t{row} * vocabulary_,
                                    static_cast<Int>(first), static_cast<Int>(first + count),
                                    found_.data() + all.size()};
      all.push_back({{Kernel::kFindLikeliest, arguments, kCost}, static_cast<std::uint32_t>(row)});
    }
  }
  return all;
}

Call TokenLoop::advance() const { return {Kernel::kAdvance, advance_, kCost}; }

void TokenLoop::prepare(std::span<const std::int64_t> stop_tokens,
                        std::span<const std::byte> coming) {
  StopTokens stops{};
  // The caller drops what follows one that did not fit.
  for (const std::int64_t token : stop_tokens) {
    if (stops.count < StopTokens::kMost && token >= 0 && token < vocabulary_)
      stops.tokens[stops.count++] = static_cast<Int>(token);
  }
  gpu_.upload(given_.data(), std::as_bytes(std::span(&stops, 1)));
  gpu_.upload(given_.data() + sizeof stops, coming);
}

ChosenTokens TokenLoop::chosen(std::int64_t rows) {
  std::vector<Int> all(chosen_.size());
  gpu_.download(std::as_writable_bytes(std::span(all)), chosen_.data());
  ChosenTokens steps;
  for (auto first = all.begin() + 1; std::ssize(steps) < all[0]; first += rows)
    steps.emplace_back(first, first + rows);
  return steps;
}

}  // namespace tw::gpu
