// A file is a run of records: the rows of a matrix, or one record of anything else. Each ends in a
// checksum that also covers its place, so that it can be trusted as it is read.

#include "formats/weight_cache.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <charconv>
#include <cstdlib>
#include <cstring>

#include "os/draft.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/file_range.h"
#include "support/files.h"
#include "support/parallel.h"

namespace tw::formats {
namespace {

namespace fs = std::filesystem;

/// Raise it when the files change, or what the quantiser would write to them.
constexpr int kCacheVersion = 1;
constexpr double kDefaultGigabytes = 20;
constexpr std::int64_t kChecksumBytes = sizeof(std::uint64_t);

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Empty if the user has no home.
fs::path root_folder() {
  fs::path caches = variable("XDG_CACHE_HOME");
  if (!caches.is_absolute()) caches = fs::path(variable("HOME")) / ".cache";
  return caches.is_absolute() ? caches / "tilewright" / "weights" : fs::path();
}

double most_bytes() {
  const std::string_view text = variable("TILEWRIGHT_CACHE_GB");
  double gigabytes = kDefaultGigabytes;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), gigabytes);
  require(text.empty() || (error == std::errc() && end == text.end() && gigabytes >= 0),
          "TILEWRIGHT_CACHE_GB is '{}', but must be a number of gigabytes, or 0 for no cache",
          text);
  return gigabytes * 1e9;
}

/// Leaves at most `bytes` in the folders beside this one.
void evict_others(const fs::path& own, double bytes) {
  std::vector<std::pair<fs::file_time_type, fs::path>> others;
  for (const fs::directory_entry& entry : fs::directory_iterator(own.parent_path())) {
    if (entry.path() != own && entry.is_directory() && !entry.is_symlink())
      others.emplace_back(entry.last_write_time(), entry.path());
  }
  std::ranges::sort(others, std::greater());
  for (const auto& [time, folder] : others) {
    for (const fs::directory_entry& file : fs::directory_iterator(folder))
      bytes -= file.is_regular_file() ? static_cast<double>(file.file_size()) : 0;
    if (bytes < 0) fs::remove_all(folder);
  }
}

/// Of the folder's name and the file's.
std::uint64_t seed_for(const fs::path& path) {
  const std::string names = path.parent_path().filename() / path.filename();
  return XXH3_64bits(names.data(), names.size());
}

void seal(std::span<char> record, std::uint64_t place) {
  const std::size_t size = record.size() - kChecksumBytes;
  const std::uint64_t checksum = XXH3_64bits_withSeed(record.data(), size, place);
  std::memcpy(&record[size], &checksum, kChecksumBytes);
}

bool is_sealed(std::span<const char> record, std::uint64_t place) {
  if (record.size() < kChecksumBytes) return false;
  const std::size_t size = record.size() - kChecksumBytes;
  const std::uint64_t checksum = XXH3_64bits_withSeed(record.data(), size, place);
  return std::memcmp(&record[size], &checksum, kChecksumBytes) == 0;
}

/// The checksums make up for not waiting until the bytes are on the disk.
void write_atomically(const fs::path& path, const std::function<void(const os::Draft&)>& fill) {
  try {
    os::Draft draft(path);
    fill(draft);
    draft.name_and_close();
    draft.replace_target();
  } catch (const std::system_error&) {  // Then it is worked out again next time.
  }
}

void write_rows(const os::Draft& draft, const Coded& matrix, std::uint64_t seed) {
  constexpr std::int64_t kRowsInTask = 64;
  const std::int64_t size = matrix.row_bytes();
  const std::int64_t record = size + kChecksumBytes;
  const std::int64_t most = kRowsInTask * thread_count();
  std::string records;
  for (std::int64_t first = 0; first < matrix.outputs; first += most) {
    const std::int64_t rows = std::min(most, matrix.outputs - first);
    records.resize(rows * record);
    parallel_for(ceil_div(rows, kRowsInTask), [&](std::int64_t task) {
      const std::int64_t start = task * kRowsInTask;
      const std::int64_t count = std::min(kRowsInTask, rows - start);
      std::vector<std::uint8_t> blocks(count * size);
      matrix.read(first + start, count, blocks.data());
      for (std::int64_t row = start; row < start + count; ++row) {
        std::memcpy(&records[row * record], &blocks[(row - start) * size], size);
        seal(std::span(records).subspan(row * record, record), seed + first + row);
      }
    });
    draft.append(records);
  }
}

bool read_rows(const OpenFile& file, std::int64_t size, std::int64_t first, std::int64_t count,
               std::uint8_t* to) {
  const std::int64_t record = size + kChecksumBytes;
  const std::uint64_t seed = seed_for(file.path());
  thread_local std::vector<char> records;
  records.resize(count * record);
  if (!file.read(first * record, std::as_writable_bytes(std::span(records)))) return false;
  for (std::int64_t row = 0; row < count; ++row) {
    if (!is_sealed(std::span(records).subspan(row * record, record), seed + first + row))
      return false;
    std::memcpy(to + row * size, &records[row * record], size);
  }
  return true;
}

}  // namespace

std::optional<WeightCache> WeightCache::open(const std::string& digest, std::int64_t bytes) {
  const double room = most_bytes() - static_cast<double>(bytes);
  const fs::path root = root_folder();
  if (room <= 0 || root.empty()) return {};
  const fs::path folder = root / fmt::format("v{}-{}", kCacheVersion, digest);
  try {
    // The weights may be private.
    if (fs::create_directories(root)) fs::permissions(root, fs::perms::owner_all);
    fs::create_directory(folder);
    fs::last_write_time(folder, fs::file_time_type::clock::now());
    evict_others(folder, room);
  } catch (const fs::filesystem_error&) {
    return {};
  }
  return WeightCache(folder);
}

std::optional<std::string> WeightCache::read(const std::string& name) const {
  try {
    std::string record = read_file(folder_ / name);
    if (!is_sealed(record, seed_for(folder_ / name))) return {};
    record.resize(record.size() - kChecksumBytes);
    return record;
  } catch (const Error&) {
    return {};
  }
}

void WeightCache::write(const std::string& name, std::string_view bytes) const {
  std::string record(bytes);
  record.resize(record.size() + kChecksumBytes);
  seal(record, seed_for(folder_ / name));
  write_atomically(folder_ / name, [&](const os::Draft& draft) { draft.append(record); });
}

Coded WeightCache::kept(const std::string& name, Coded matrix) const {
  const std::uint64_t balance =
      XXH3_64bits(matrix.balance.data(), matrix.balance.size() * sizeof(float));
  const fs::path path =
      folder_ / fmt::format("{:016x}.{}", XXH3_64bits_withSeed(name.data(), name.size(), balance),
                            matrix.format.name);
  std::error_code ignored;
  if (!fs::exists(path, ignored)) {
    write_atomically(path,
                     [&](const os::Draft& draft) { write_rows(draft, matrix, seed_for(path)); });
  }
  try {
    matrix.read = [file = std::make_shared<OpenFile>(path), size = matrix.row_bytes(),
                   make = matrix.read](std::int64_t first, std::int64_t count, std::uint8_t* to) {
      if (read_rows(*file, size, first, count, to)) return;
      std::error_code also_ignored;
      fs::remove(file->path(), also_ignored);
      make(first, count, to);
    };
  } catch (const Error&) {  // It could not be written, or has been removed since.
  }
  return matrix;
}

}  // namespace tw::formats
