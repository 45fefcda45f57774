#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tw::hub {

// In place of a folder, these also take a GGUF file.

bool has_tokenizer(const std::filesystem::path& folder);

/// Names the first token that the two folders' tokenizers spell differently. A token that
/// only one of them has is no difference, since larger models of a family often have a few more.
std::optional<std::string> difference_in_tokens(const std::filesystem::path& one,
                                                const std::filesystem::path& other);

}  // namespace tw::hub
