#include "support/json.h"

#include <cmath>
#include <limits>
#include <set>
#include <vector>

#include "support/error.h"
#include "support/memory.h"

namespace tw {
namespace {

/// Counts depth while parsing. The library's own callback hook makes long lists quadratic.
class ShallowReader : public nlohmann::detail::json_sax_dom_parser<Json> {
 public:
  using Base = nlohmann::detail::json_sax_dom_parser<Json>;
  using Base::Base;
  bool start_object(std::size_t size) { return enter() && Base::start_object(size); }
  bool start_array(std::size_t size) { return enter() && Base::start_array(size); }
  bool end_object() { return leave() && Base::end_object(); }
  bool end_array() { return leave() && Base::end_array(); }

 private:
  bool enter() { return ++depth_ <= kDeepestJson; }
  bool leave() { return --depth_ >= 0; }
  int depth_ = 0;
};

class UniqueKeyReader : public ShallowReader {
 public:
  using ShallowReader::ShallowReader;
  bool start_object(std::size_t size) {
    keys_.emplace_back();
    return ShallowReader::start_object(size);
  }
  bool end_object() {
    keys_.pop_back();
    return ShallowReader::end_object();
  }
  bool key(std::string& name) {
    require(keys_.back().insert(name).second, "'{}' appears twice in one object", name);
    return ShallowReader::key(name);
  }

 private:
  std::vector<std::set<std::string>> keys_;  // Of each object that is open.
};

/// Roughly. A few bytes of text can become a hundred, and gzip multiplies that by a thousand.
std::int64_t tree_bytes(std::string_view text) {
  std::int64_t bytes = 0;
  for (const char c : text) bytes += c == ',' ? 24 : c == '[' || c == '{' || c == ':' ? 64 : 0;
  return bytes;
}

template <class Reader>
Json parse(std::string_view bytes, Json::input_format_t format, bool with_comments) {
  require(!bytes.empty(), "the file is empty");
  if (format == Json::input_format_t::json) require_memory(tree_bytes(bytes), "its JSON");
  try {
    Json document;
    Reader reader(document);
    require(Json::sax_parse(bytes, &reader, format, true, with_comments),
            "it is nested past the limit of {} levels", kDeepestJson);
    return document;
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.kind] text"
    fail("{}", message.substr(message.find("] ") + 2));
  }
}

}  // namespace

Json parse_json(std::string_view bytes, Json::input_format_t format) {
  return parse<ShallowReader>(bytes, format, false);
}

Json parse_edited_json(std::string_view text) {
  return parse<UniqueKeyReader>(text, Json::input_format_t::json, true);
}

std::string valid_utf8(const std::string& text) {
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

const Json& member(const Json& object, const char* key) {
  const auto found = object.find(key);
  require(found != object.end(), "'{}' is missing", key);
  return *found;
}

const Json& list_member(const Json& object, const char* key) {
  const Json& value = member(object, key);
  require(value.is_array(), "'{}' must be a list, not of type {}", key, value.type_name());
  return value;
}

std::int64_t as_integer(const Json& value, std::string_view what, std::int64_t low,
                        std::int64_t high) {
  const bool huge = value.is_number_unsigned() &&
                    value.get<std::uint64_t>() > std::numeric_limits<std::int64_t>::max();
  // Scripts that divide write 256.0. Past 2^53 such a number may not be the one that was meant.
  const bool whole = value.is_number_integer() ||
                     (value.is_number_float() && std::fabs(value.get<double>()) < 0x1p53 &&
                      std::trunc(value.get<double>()) == value.get<double>());
  if (!whole || huge || value.get<std::int64_t>() < low || value.get<std::int64_t>() > high) {
    fail("'{}' is {:.40}, not an integer from {} to {}", what,
         value.dump(-1, ' ', true, Json::error_handler_t::replace), low, high);
  }
  return value.get<std::int64_t>();
}

std::int64_t integer_member(const Json& object, const char* key, std::int64_t low,
                            std::int64_t high) {
  return as_integer(member(object, key), key, low, high);
}

}  // namespace tw
