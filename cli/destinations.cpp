#include "destinations.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>

#include "support/error.h"
#include "support/file_ledger.h"

namespace tw::cli {
namespace {

/// A terminal or /dev/null can take a summary beside a result, and a file or a pipe cannot.
bool takes_standard_output(const std::filesystem::path& path) {
  struct stat file {};
  struct stat output {};
  return stat(path.c_str(), &file) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
         file.st_dev == output.st_dev && file.st_ino == output.st_ino && !S_ISCHR(file.st_mode);
}

}  // namespace

void announce_results(std::initializer_list<std::string_view> paths) {
  for (const std::filesystem::path file : paths) {
    if (file.empty()) continue;
    std::error_code ignored;
    require(!is_directory(file, ignored), "cannot write '{}': it is a folder", file.string());
    require(!file.has_parent_path() || is_directory(file.parent_path(), ignored),
            "cannot write '{}': there is no folder '{}'", file.string(),
            file.parent_path().string());
    FileLedger::reserve(file);
    if (takes_standard_output(file)) std::cout.rdbuf(std::cerr.rdbuf());
  }
}

}  // namespace tw::cli
