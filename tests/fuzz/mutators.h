#pragma once

#include <cstdint>
#include <string>

#include "support/random.h"

/// Most changes to a file's bytes only break its syntax or its checksum. These keep both valid, so
/// that the change reaches the code behind them.
namespace tw::fuzz {

/// libFuzzer's own mutations.
void mutate_bytes(std::string& bytes, Rng& rng);
/// A neighbour of `value`, or a number at the edge of some range.
std::int64_t mutated_number(std::int64_t value, Rng& rng);

void mutate_json(std::string& bytes, Rng& rng);
void mutate_model(std::string& bytes, Rng& rng);
void mutate_package(std::string& bytes, Rng& rng);

}  // namespace tw::fuzz
