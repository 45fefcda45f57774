#pragma once

#include <tilewright/swimlane.h>

#include <cstdint>
#include <vector>

/// Where the time of a task runtime's run went. All times are nanoseconds.
namespace tw::trace {

/// Percentiles are by nearest rank. With no samples, everything is zero.
struct Distribution {
  std::int64_t count = 0;
  double mean = 0;
  std::int64_t median = 0;
  std::int64_t p99 = 0;
};

/// The chain that ends with the last block to finish. Before each block comes whichever finished
/// last of its producers and the previous block on its core. The three parts add up to the run.
struct CriticalPath {
  struct Link {
    std::size_t record;
    std::int64_t kernel;
  };
  std::int64_t blocks = 0;
  std::int64_t kernel = 0;
  std::int64_t setup = 0;  // From a ready task's dispatch, or a gated one's doorbell, to its start.
  std::int64_t waiting = 0;      // The rest: for submission, a dispatcher or a wake-up.
  std::vector<Link> links = {};  // In time order.

  std::int64_t total() const { return kernel + setup + waiting; }
};

struct SwimlaneSummary {
  std::int64_t tasks = 0;
  Distribution receive_to_start;   // Of ready blocks.
  Distribution doorbell_to_start;  // Of gated ones.
  Distribution gated_receive_to_start;
  CriticalPath critical_path;
};

/// From a ready block's receipt, or a gated one's doorbell, to its start.
std::int64_t setup_time(const SwimlaneRecord& record);

SwimlaneSummary summarize(const Swimlane& swimlane);

}  // namespace tw::trace
