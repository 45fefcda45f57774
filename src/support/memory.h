#pragma once

#include <cstdint>
#include <string_view>

namespace tw {

/// The least of the machine's memory, its container's limit and `ulimit -m`.
std::int64_t memory_limit();

/// Throws Error if this process could not hold `bytes` more within that. Linux would grant the
/// allocation, and then kill the process.
void require_memory(std::int64_t bytes, std::string_view purpose);

}  // namespace tw
