#pragma once

#include <tilewright/access.h>

#include <random>
#include <span>
#include <vector>

/// Random tasks over one matrix, whose result depends on the order of every pair that conflicts.
namespace tw::cuda::test {

using Word = std::uint32_t;

inline constexpr std::size_t kRows = 16;
inline constexpr std::size_t kColumns = 256;

struct Rectangle {
  std::size_t row, column, height, width;

  View2D<Word> in(Word* matrix) const {
    return View2D<Word>{matrix, kRows, kColumns, kColumns}.block(row, column, height, width);
  }
};

/// Stirs a digest of `source` into each word of `target`.
struct RandomTask {
  Rectangle source;
  Rectangle target;
  Word salt;
  std::uint32_t delay;  // Cycles on a device.
};

TW_HOST_DEVICE inline Word digest_term(Word word, std::size_t index) {
  return (word ^ word >> 15) * static_cast<Word>(2 * index + 1);
}
TW_HOST_DEVICE inline Word stirred(Word word, Word digest) {
  return (word ^ word >> 13) * 0x9E3779B1 + digest;
}

inline Word digest_of(const RandomTask& task, Word* matrix) {
  const View2D<Word> source = task.source.in(matrix);
  Word digest = task.salt;
  for (std::size_t i = 0; i < source.rows * source.columns; ++i) {
    digest += digest_term(source(i / source.columns, i % source.columns), i);
  }
  return digest;
}

inline void stir(const RandomTask& task, Word digest, Word* matrix) {
  const View2D<Word> target = task.target.in(matrix);
  for (std::size_t i = 0; i < target.rows * target.columns; ++i) {
    Word& word = target(i / target.columns, i % target.columns);
    word = stirred(word, digest);
  }
}

inline void run_serially(std::span<const RandomTask> tasks, std::vector<Word>& matrix) {
  for (const RandomTask& task : tasks) stir(task, digest_of(task, matrix.data()), matrix.data());
}

inline std::vector<Word> random_matrix(std::mt19937& random) {
  std::vector<Word> matrix(kRows * kColumns);
  for (Word& word : matrix) word = random();
  return matrix;
}

/// The seed also picks the graph's character: narrow or wide, with long chains or large fans.
inline std::vector<RandomTask> random_program(std::mt19937& random, std::size_t count) {
  const std::size_t widest = std::size_t{1} << random() % 7;
  const std::size_t tallest = 1 + random() % 3;
  const std::size_t rows = std::max<std::size_t>(tallest, kRows >> random() % 5);
  const unsigned chained_percent = random() % 3 * 45;
  const unsigned fan_percent = random() % 3 * 10;
  const auto rectangle = [&]() -> Rectangle {
    const std::size_t height = 1 + random() % tallest;
    const std::size_t width = 1 + random() % widest;
    return {random() % (rows - height + 1), random() % (kColumns - width + 1), height, width};
  };
  std::vector<RandomTask> tasks;
  while (tasks.size() < count) {
    RandomTask task{rectangle(), rectangle(), static_cast<Word>(random()), 0};
    if (!tasks.empty() && random() % 100 < chained_percent) {
      task.source = task.target = tasks[tasks.size() - 1 - random() % 2 % tasks.size()].target;
    } else if (random() % 100 < fan_percent) {
      (random() % 8 == 0 ? task.target : task.source) = {0, 0, 1, kColumns};
    }
    if (random() % 16 == 0) task.delay = random() % 40'000;
    tasks.push_back(task);
  }
  return tasks;
}

}  // namespace tw::cuda::test
