#pragma once

#include "targets/cuda/run/program_memory.h"

namespace tw::gpu {

using ChosenTokens = std::vector<std::vector<std::int64_t>>;  // By step, and then by row.

/// What lets a decoder's step choose its rows' likeliest tokens and start again, all in one launch.
/// The host uploads in advance what else each step takes, which follows from positions alone.
class TokenLoop {
 public:
  /// Tokens reach the host in bursts of so many at most.
  static constexpr std::int64_t kMostSteps = 32;

  /// Whether it is a step that needs no host, and has logits for each of its rows.
  static bool suits(const Plan& plan);

  TokenLoop(const Plan& plan, const ProgramMemory& memory, Gpu& gpu);

  /// The tasks that follow the step. They are skipped unless a launch has kChoosingRows.
  struct Search {
    Call call;
    std::uint32_t row;
  };
  std::vector<Search> searches() const;
  Call advance() const;

  /// `coming` has a block of inputs for each step after the first.
  void prepare(std::span<const std::int64_t> stop_tokens, std::span<const std::byte> coming);
  /// For each step that the launch made, a token for each choosing row, or kNoToken.
  ChosenTokens chosen(std::int64_t rows);

 private:
  Gpu& gpu_;
  Int rows_, vocabulary_, parts_;
  const float* logits_;
  cuda::Array<Likeliest> found_;
  Bytes given_;  // The stop tokens, and then the coming inputs.
  cuda::Array<Int> chosen_;
  Advance advance_;
};

}  // namespace tw::gpu
