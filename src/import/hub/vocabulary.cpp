#include "import/hub/vocabulary.h"

#include <map>

#include "support/json.h"
#include "support/tensor.h"

namespace tw::hub {
namespace {

constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr std::int64_t kLargestTokenizer = 256 << 20;

using Spellings = std::map<std::int64_t, Json>;

Spellings spellings_in(const std::filesystem::path& folder) {
  return read_json_file(folder / kTokenizerFile, kLargestTokenizer, [](const Json& tokenizer) {
    Spellings found;
    const Json& vocabulary = member(member(tokenizer, "model"), "vocab");
    if (vocabulary.is_array()) {  // Unigram lists [spelling, score] in the order of the ids.
      for (const Json& entry : vocabulary)
        found.emplace(found.size(), entry.is_array() && !entry.empty() ? entry[0] : entry);
    } else {
      for (const auto& entry : vocabulary.items())
        found[as_integer(entry.value(), "a token's id", 0, kMaxElements)] = entry.key();
    }
    for (const Json& added : tokenizer.value("added_tokens", Json::array()))
      found[integer_member(added, "id", 0, kMaxElements)] = member(added, "content");
    return found;
  });
}

}  // namespace

bool has_tokenizer(const std::filesystem::path& folder) {
  std::error_code ignored;
  return !folder.empty() && exists(folder / kTokenizerFile, ignored);
}

std::optional<std::string> difference_in_tokens(const std::filesystem::path& one,
                                                const std::filesystem::path& other) {
  const Spellings theirs = spellings_in(other);
  for (const auto& [id, spelling] : spellings_in(one)) {
    const auto found = theirs.find(id);
    if (found != theirs.end() && found->second != spelling)
      return fmt::format("token {} is {} and not {}", id, spelling.dump(), found->second.dump());
  }
  return {};
}

}  // namespace tw::hub
