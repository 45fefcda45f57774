#include "import/onnx/data_folder.h"

#include <algorithm>

#include "support/error.h"
#include "support/file_ledger.h"

namespace tw::onnx {
namespace {

namespace fs = std::filesystem;

fs::path real_path(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  require(!error, "cannot read '{}': {}", path.string(), error.message());
  return real;
}

bool is_under(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

}  // namespace

DataFolder::DataFolder(const fs::path& model)
    : allowed_{real_path(model.parent_path() / "."), real_path(model).parent_path()} {
  for (fs::path folder = allowed_[0]; folder.has_filename(); folder = folder.parent_path()) {
    // Not resolved, so that a link called "blobs" opens no way out.
    if (folder.filename() == "snapshots") allowed_.push_back(folder.parent_path() / "blobs");
  }
}

fs::path DataFolder::resolve(const std::string& location) const {
  require(!allowed_.empty(),
          "a model that is given as bytes has no folder to find it in\n"
          "  help: give the model's path");
  const fs::path relative = fs::path(location).lexically_normal();
  require(!relative.empty() && relative.is_relative() && *relative.begin() != ".." &&
              location.find('\0') == std::string::npos,
          "it is not inside the model's folder");
  fs::path real = real_path(allowed_[0] / relative);
  require(std::ranges::any_of(allowed_, [&](const fs::path& f) { return is_under(real, f); }),
          "it is a link to '{}', which is not inside the model's folder\n"
          "  help: if you trust the model, move the data beside it, or the model beside the data",
          real.string());
  FileLedger::note_read(allowed_[0] / relative);
  return real;
}

}  // namespace tw::onnx
