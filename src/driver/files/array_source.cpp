#include "driver/files/array_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/npy.h"
#include "support/error.h"

namespace tw {

std::string flat_name(std::string name) {
  std::ranges::replace(name, '/', '_');
  std::ranges::replace(name, '\0', '_');
  return name;
}

ArraySource::ArraySource(const std::filesystem::path& path,
                         const std::vector<graph::InputSpec>& inputs)
    : path_(path), inputs_(inputs) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored) &&
      (path.extension() != ".npz" || std::filesystem::is_directory(path, ignored)))
    return;
  require(NpzFile::is_one(path),
          "'{0}' is neither a folder nor an .npz file\n"
          "  help: give one array with --input NAME={0}",
          path.string());
  archive_.emplace(path);
}

bool ArraySource::holds(const std::string& name) const {
  if (archive_) return std::ranges::count(archive_->names(), name) > 0;
  // The model chooses the name, and may not lead the search out of the folder.
  if (name.find("../") != std::string::npos || name.find('\0') != std::string::npos) return false;
  std::error_code ignored;
  return std::filesystem::exists(path_.string() + '/' + name + ".npy", ignored);
}

bool ArraySource::has(const std::string& input) const {
  return holds(input) || holds(flat_name(input));
}

Tensor ArraySource::read(const std::string& input, bool only_one) {
  const std::string name = holds(input) ? input : flat_name(input);
  for (const graph::InputSpec& other : inputs_) {
    require(only_one || name == input || other.name == input || flat_name(other.name) != name,
            "'{0}' has no '{1}', and '{2}' could as well be meant for input '{3}'\n"
            "  help: add --input {1}=FILE.npy",
            path_.string(), input, name, other.name);
  }
  if (!archive_) return read_npy((path_ / "").string() + name + ".npy");
  if (holds(name)) return archive_->read(name);
  const std::vector<std::string>& names = archive_->names();
  const auto is_meant_for = [&](const graph::InputSpec& other) {
    return other.has_default && has(other.name);
  };
  require(only_one && names.size() == 1 && std::ranges::none_of(inputs_, is_meant_for),
          "'{}' has no array of that name; it has {}\n"
          "  help: numpy.savez(file, **inputs) keeps the names of a dict",
          path_.string(), fmt::join(names, ", "));
  return archive_->read(names[0]);
}

}  // namespace tw
