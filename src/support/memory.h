#pragma once

#include <tilewright/error.h>

#include <cstdint>
#include <string_view>

namespace tw {

/// A refusal that a smaller piece of work might not meet.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// The least of the machine's memory, its container's limit and `ulimit -m`.
std::int64_t memory_limit();

/// What is left of that limit at this moment, or less if other processes have taken it.
std::int64_t spare_memory();

/// Throws OutOfMemory if this process could not hold `bytes` more within its limit. Linux would
/// grant the allocation, and then kill the process.
void require_memory(std::int64_t bytes, std::string_view purpose);

}  // namespace tw
