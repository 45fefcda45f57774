#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

namespace tw {

/// The files that a command or a session reads, so that none of its results replaces one. Readers
/// and writers report to the ledger that is open on their thread, if any, so no list of inputs can
/// miss a file that a model only refers to.
class FileLedger {
 public:
  /// Opens a ledger on this thread for as long as the object lives.
  class Open {
   public:
    explicit Open(FileLedger* ledger);
    Open(const Open&) = delete;
    Open& operator=(const Open&) = delete;
    ~Open();

   private:
    FileLedger* former_;
  };
  /// The one that is open on this thread, or null.
  static FileLedger* current();

  /// Throws Error if the file has been reserved.
  static void note_read(const std::filesystem::path& path);
  static void refuse_if_read(const std::filesystem::path& path);
  /// Announces a result, so that a clash shows when the file is read and not after all the work.
  /// Throws Error if another result has that place.
  static void reserve(const std::filesystem::path& path);

  /// Each by the name under which it was first noted.
  std::vector<std::filesystem::path> files_read();

 private:
  /// A device, an inode and a time of change, since the inode of a removed file is used again.
  using Identity = std::tuple<std::uint64_t, std::uint64_t, std::int64_t, std::int64_t>;
  /// Nothing unless it is a regular file.
  static std::optional<Identity> identity_of(const std::filesystem::path& path);

  std::mutex mutex_;
  std::map<Identity, std::filesystem::path> read_;
  std::map<Identity, std::filesystem::path> reserved_;
  std::set<std::filesystem::path> places_;
};

}  // namespace tw
