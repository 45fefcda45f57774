#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "runtime/cpu/swimlane_log.h"
#include "runtime/cpu/task.h"
#include "runtime/cpu/temporary_ring.h"

namespace tw::runtime {

/// The tasks behind a TaskGraph. They are appended, sealed once, and then armed for each run.
class Recording {
 public:
  explicit Recording(std::size_t temporary_bytes) : temporaries_(temporary_bytes) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  std::size_t size() const { return entries_.size(); }
  TemporaryRing& temporaries() { return temporaries_; }

  /// `producers` are places in this recording.
  void append(const TaskRequest& request, std::span<const TaskId> producers);
  void seal();

  /// Throws RuntimeError if another runtime is running the graph.
  void begin_run(SwimlaneLog* swimlane);
  void end_run() { running_.store(false, std::memory_order_release); }
  std::span<Task* const> roots() const { return roots_; }
  std::size_t sinks() const { return sinks_; }

 private:
  struct Entry {
    std::string name;
    const KernelType* kernel;
    std::size_t first_word;
    std::uint32_t first_edge;
    std::uint32_t producer_count;
    std::uint32_t blocks;
  };

  void note_tasks(SwimlaneLog& swimlane);

  std::vector<Entry> entries_;
  std::vector<Word> words_;
  std::vector<Edge> edges_;
  TemporaryRing temporaries_;

  std::vector<Task> tasks_;
  std::vector<Task*> roots_;
  std::size_t sinks_ = 0;
  TaskTable table_;
  std::atomic<bool> running_{false};  // Whoever runs the graph. Hands the records to the next.
};

}  // namespace tw::runtime
