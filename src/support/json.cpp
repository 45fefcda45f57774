#include "support/json.h"

#include <cmath>
#include <limits>
#include <set>
#include <vector>

#include "support/error.h"
#include "support/memory.h"

namespace tw {
namespace {

[[noreturn]] void refuse(const Json::exception& error) {
  const std::string_view message = error.what();  // "[json.exception.kind] text"
  fail("{}", message.substr(message.find("] ") + 2));
}

/// Reads a document once before it is built, since building recurses. The library's own callback
/// could do this as it builds, but makes long lists quadratic.
class Inspector final : public nlohmann::json_sax<Json> {
 public:
  explicit Inspector(bool needs_unique_keys) : needs_unique_keys_(needs_unique_keys) {}

  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(std::string& name) override {
    require(!needs_unique_keys_ || keys_.back().insert(name).second,
            "'{}' appears twice in one object", name);
    return true;
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    refuse(error);
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }

 private:
  bool enter() {
    keys_.emplace_back();
    require(keys_.size() <= kDeepestJson, "it is nested past the limit of {} levels", kDeepestJson);
    return true;
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  bool needs_unique_keys_;
  std::vector<std::set<std::string>> keys_;  // Of each object or list that is open.
};

/// Roughly. A few bytes of text can become a hundred, and gzip multiplies that by a thousand.
std::int64_t tree_bytes(std::string_view text) {
  std::int64_t bytes = 0;
  for (const char c : text) bytes += c == ',' ? 24 : c == '[' || c == '{' || c == ':' ? 64 : 0;
  return bytes;
}

Json parse(std::string_view bytes, Json::input_format_t format, bool is_edited) {
  require(!bytes.empty(), "the file is empty");
  const bool is_text = format == Json::input_format_t::json;
  if (is_text) require_memory(tree_bytes(bytes), "its JSON");
  Inspector inspector(is_edited);
  Json::sax_parse(bytes, &inspector, format, true, is_edited);
  return is_text ? Json::parse(bytes, nullptr, true, is_edited) : Json::from_msgpack(bytes);
}

}  // namespace

Json parse_json(std::string_view text) { return parse(text, Json::input_format_t::json, false); }
Json parse_edited_json(std::string_view text) {
  return parse(text, Json::input_format_t::json, true);
}
Json parse_msgpack(std::string_view bytes) {
  return parse(bytes, Json::input_format_t::msgpack, false);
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

Json parse_edited_document(std::string_view text, std::string_view kind, int version) {
  Json document = parse_edited_json(text);
  const std::string format = fmt::format("tilewright-{}", kind);
  require(document.is_object() && document.value("format", Json()) == format,
          "this is not a {}: it lacks \"format\": \"{}\"", kind, format);
  const std::int64_t found =
      integer_member(document, "version", 1, std::numeric_limits<int>::max());
  require(found == version, "the {} has format version {}, but this tilewright reads version {}",
          kind, found, version);
  return document;
}

}  // namespace tw
