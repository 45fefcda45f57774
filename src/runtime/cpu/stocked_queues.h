#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <vector>

#include "runtime/cpu/machine.h"

namespace tw::runtime {

/// A bit for each thread whose queue may hold tasks, so that a search reads one word for 64 threads
/// and not each queue.
///
/// Only a queue's owner changes its bit. It sets it before it pushes, and clears it only after it
/// has found the queue empty. So the bit is set whenever the queue has a task. All is seq_cst, like
/// the queues' sizes, so a thread about to sleep that would have seen a task also sees its bit.
class StockedQueues {
 public:
  explicit StockedQueues(int threads)
      : words_((threads + kBits - 1) / kBits), ever_clears_(threads > kFewThreads) {}

  void set(int thread) {
    if (!is_set(thread)) word_of(thread).fetch_or(bit_of(thread));
  }
  void clear(int thread) {
    if (ever_clears_ && is_set(thread)) word_of(thread).fetch_and(~bit_of(thread));
  }

  /// Calls `visit` with each thread whose bit is set, from `first` on and around, until it returns
  /// true.
  template <class Visit>
  bool any_of(int first, const Visit& visit) const {
    const int count = static_cast<int>(words_.size());
    for (int i = 0; i < count; ++i) {
      const int word = (first / kBits + i) % count;
      for (std::uint64_t bits = std::rotr(words_[word].bits.load(), first % kBits); bits != 0;
           bits &= bits - 1) {
        if (visit(word * kBits + (std::countr_zero(bits) + first) % kBits)) return true;
      }
    }
    return false;
  }

 private:
  static constexpr int kBits = 64;
  /// Looking at so few queues costs less than a word that moves between their cores.
  static constexpr int kFewThreads = 4;
  struct alignas(kCacheLine) Word {
    std::atomic<std::uint64_t> bits{0};
  };

  static std::uint64_t bit_of(int thread) { return std::uint64_t{1} << thread % kBits; }
  std::atomic<std::uint64_t>& word_of(int thread) { return words_[thread / kBits].bits; }
  // relaxed: only the caller changes this bit.
  bool is_set(int thread) {
    return (word_of(thread).load(std::memory_order_relaxed) & bit_of(thread)) != 0;
  }

  std::vector<Word> words_;
  bool ever_clears_;
};

}  // namespace tw::runtime
