#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string_view>

#include "support/error.h"
#include "support/files.h"

namespace tw {

using Json = nlohmann::json;

inline constexpr int kDeepestJson = 32;

/// Throws Error for a syntax error, or for nesting past kDeepestJson.
Json parse_json(std::string_view text);
Json parse_msgpack(std::string_view bytes);

/// For a file that people edit: a key that an object has twice is an error too.
Json parse_edited_json(std::string_view text);
/// The same, for an object whose "format" is "tilewright-KIND" and whose "version" is this one.
Json parse_edited_document(std::string_view text, std::string_view kind, int version);

/// Gives `interpret` of the file's JSON. Any Error names the file.
template <class Interpret>
auto read_json_file(const std::filesystem::path& path, std::int64_t limit,
                    const Interpret& interpret) {
  const std::string text = read_gzip_or_plain(path, limit);
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return interpret(parse_edited_json(text)); });
}

/// With U+FFFD for whatever JSON cannot hold.
std::string valid_utf8(const std::string& text);

// Each of these throws an Error that names the field.
const Json& member(const Json& object, const char* key);
const Json& list_member(const Json& object, const char* key);
std::int64_t as_integer(const Json& value, std::string_view what, std::int64_t low,
                        std::int64_t high);
std::int64_t integer_member(const Json& object, const char* key, std::int64_t low,
                            std::int64_t high);

}  // namespace tw
