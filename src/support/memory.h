#pragma once

#include <cstdint>
#include <string_view>

namespace tw {

/// Throws Error if this process could not hold `bytes` more, given the machine's memory, its
/// container's limit and `ulimit -m`. Linux would grant the allocation, and then kill the process.
void require_memory(std::int64_t bytes, std::string_view purpose);

}  // namespace tw
