#include "import/hub/vocabulary.h"

#include <absl/strings/str_replace.h>

#include <map>

#include "io/gguf.h"

namespace tw::hub {
namespace {

constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr std::int64_t kLargestTokenizer = 256 << 20;

using Spellings = std::map<std::int64_t, Json>;

constexpr const char* kGgufTokens = "tokenizer.ggml.tokens";

/// Without the converter's fillers for ids that have no token.
Spellings spellings_in_gguf(const std::filesystem::path& path) {
  const Gguf file(path);
  Spellings found;
  std::int64_t id = 0;
  for (const Json& token : list_member(file.metadata(), kGgufTokens)) {
    if (token != fmt::format("[PAD{}]", id)) found[id] = token;
    ++id;
  }
  return found;
}

/// For an added token, a GGUF file has plain spaces where a folder has SentencePiece's mark.
std::string plain(const Json& spelling) {
  return absl::StrReplaceAll(spelling.dump(-1, ' ', false, Json::error_handler_t::replace),
                             {{"\u2581", " "}});
}

Spellings spellings_in(const std::filesystem::path& folder) {
  if (is_gguf(folder)) return spellings_in_gguf(folder);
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
  if (is_gguf(folder)) return Gguf(folder).metadata().contains(kGgufTokens);
  return !folder.empty() && exists(folder / kTokenizerFile, ignored);
}

std::optional<std::string> difference_in_tokens(const std::filesystem::path& one,
                                                const std::filesystem::path& other) {
  const Spellings theirs = spellings_in(other);
  for (const auto& [id, spelling] : spellings_in(one)) {
    const auto found = theirs.find(id);
    if (found != theirs.end() && found->second != spelling &&
        plain(found->second) != plain(spelling))
      return fmt::format("token {} is {} and not {}", id, plain(spelling), plain(found->second));
  }
  return {};
}

}  // namespace tw::hub
