#include "support/file_batch.h"

#include <system_error>

#include "support/error.h"
#include "support/file_ledger.h"

namespace tw {
namespace {

/// An unnamed draft must stay open, and a process may open only so many files.
constexpr std::size_t kMostUnnamedDrafts = 64;

template <class Step>
void writing(const std::filesystem::path& path, const Step& step) {
  try {
    step();
  } catch (const std::system_error& error) {
    fail("cannot write '{}': {}", path.string(), error.code().message());
  }
}

}  // namespace

void FileBatch::add(const std::filesystem::path& path,
                    std::initializer_list<std::string_view> parts) {
  FileLedger::refuse_if_read(path);
  writing(path, [&] {
    auto draft = std::make_unique<os::Draft>(path);
    for (const std::string_view part : parts) draft->append(part);
    draft->flush();
    if (drafts_.size() >= kMostUnnamedDrafts) draft->name_and_close();
    drafts_.push_back({path, std::move(draft)});
  });
}

void FileBatch::commit() {
  for (Entry& entry : drafts_) writing(entry.path, [&] { entry.draft->name_and_close(); });
  for (Entry& entry : drafts_) writing(entry.path, [&] { entry.draft->replace_target(); });
  drafts_.clear();
}

}  // namespace tw
