#include "import/hub/config.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "support/error.h"
#include "support/tensor.h"

namespace tw::hub {
namespace {

constexpr std::int64_t kLargestFile = 64 << 20;

std::vector<std::int64_t> tokens_in(const Json& given) {
  std::vector<std::int64_t> tokens;
  for (const Json& token : given.is_array() ? given : Json::array({given}))
    tokens.push_back(as_integer(token, "eos_token_id", -1, kMaxElements));
  return tokens;
}

/// Python writes `Infinity` and `NaN`, which JSON lacks. They become null.
std::string without_pythons_numbers(std::string_view text) {
  constexpr std::array<std::string_view, 3> kWords{"-Infinity", "Infinity", "NaN"};
  std::string json;
  for (bool is_in_string = false; !text.empty();) {
    const auto* word =
        std::ranges::find_if(kWords, [&](auto each) { return text.starts_with(each); });
    const bool is_number = !is_in_string && word != kWords.end();
    const std::string_view piece = is_number ? *word : text.substr(0, text[0] == '\\' ? 2 : 1);
    is_in_string = is_in_string != (piece == "\"");
    json += is_number ? "null" : piece;
    text.remove_prefix(piece.size());
  }
  return json;
}

/// `read(config, key)`, for the first of the keys in the first file that has any.
template <class Read>
auto first_in(const std::filesystem::path& folder, std::initializer_list<const char*> keys,
              Read read) {
  std::optional<std::invoke_result_t<Read, Config, const char*>> found;
  for (const std::string name : {"generation_config.json", "genai_config.json", "config.json"}) {
    std::error_code ignored;
    if (found || !exists(folder / name, ignored)) continue;
    const Config whole = Config::read(folder / name);
    in_context([&] { return fmt::format("'{}'", (folder / name).string()); },
               [&] {
                 const Config own =
                     whole.object(name.starts_with("genai") ? "model" : "text_config");
                 const Config config = name.starts_with("genai") ? own : whole.over(own.keys());
                 for (const char* key : keys) {
                   if (!found && config.has(key)) found = read(config, key);
                 }
               });
  }
  return found;
}

}  // namespace

Config::Config(Json keys) : keys_(std::move(keys)) {
  require(keys_.is_object(), "it must be a JSON object");
}

Config Config::read(const std::filesystem::path& path) {
  const std::string text = without_pythons_numbers(read_gzip_or_plain(path, kLargestFile));
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return Config(parse_edited_json(text)); });
}

Config Config::over(const Json& defaults) const {
  Json all = defaults;
  all.update(keys_);
  return Config(std::move(all));
}

Config Config::restricted_to(const Json& defaults) const {
  Json chosen = Json::object();
  for (const auto& [key, value] : defaults.items()) chosen[key] = keys_.value(key, value);
  return Config(std::move(chosen));
}

std::int64_t Config::count(const char* key, std::optional<std::int64_t> otherwise,
                           std::int64_t least) const {
  return otherwise && !has(key) ? *otherwise : integer_member(keys_, key, least, kMaxElements);
}

std::int64_t Config::layer_count(const char* key) const {
  const std::int64_t layers = count(key);
  require(layers <= kMostLayers, "{} layers are past the limit of {}", layers, kMostLayers);
  return layers;
}

const Json& Config::for_layer(const char* key, std::int64_t layer) const {
  const Json& listed = list_member(keys_, key);
  require(layer < std::ssize(listed), "'{}' has no entry for layer {}", key, layer);
  return listed[layer];
}

double Config::positive(const char* key, std::optional<double> otherwise) const {
  if (otherwise && !has(key)) return *otherwise;
  const Json& value = member(keys_, key);
  require(value.is_number() && value.get<double>() > 0, "'{}' must be a positive number", key);
  return value;
}

bool Config::flag(const char* key, bool otherwise) const {
  if (!has(key)) return otherwise;
  require(keys_[key].is_boolean(), "'{}' must be true or false", key);
  return keys_[key];
}

std::string Config::text(const char* key) const {
  require(member(keys_, key).is_string(), "'{}' must be a text", key);
  return keys_[key];
}

Config Config::object(const char* key) const {
  require(!has(key) || keys_[key].is_object(), "'{}' must be an object", key);
  return Config(has(key) ? keys_[key] : Json::object());
}

Function Config::activation(const char* key) const {
  using enum Function;
  static const std::map<std::string, Function> functions{{"silu", kSilu},
                                                         {"swish", kSilu},
                                                         {"gelu", kGeluErf},
                                                         {"gelu_python", kGeluErf},
                                                         {"gelu_accurate", kGeluTanh},
                                                         {"gelu_python_tanh", kGeluTanh},
                                                         {"gelu_new", kGeluTanh},
                                                         {"gelu_fast", kGeluTanh},
                                                         {"gelu_pytorch_tanh", kGeluTanh},
                                                         {"quick_gelu", kGeluQuick},
                                                         {"relu", kMax}};
  const std::string name = text(key);
  require(functions.contains(name), "the {} '{}' is not supported", key, name);
  return functions.at(name);
}

const char* Config::spelling(std::initializer_list<const char*> keys) const {
  const auto* found = std::ranges::find_if(keys, [&](const char* key) { return has(key); });
  if (found != keys.end()) return *found;
  return *std::ranges::find_if(keys.begin(), keys.end() - 1,
                               [&](const char* key) { return keys_.contains(key); });
}

bool is_listed_as_sliding(const Config& config, std::int64_t layer, bool may_slide) {
  const Json& type = config.for_layer("layer_types", layer);
  require(
      type == "full_attention" || type == "attention" || (type == "sliding_attention" && may_slide),
      "'layer_types' has {}, which is not supported here", type.dump());
  return type == "sliding_attention";
}

std::vector<std::int64_t> stop_tokens_in(const std::filesystem::path& folder) {
  return first_in(
             folder, {"eos_token_id"},
             [](const Config& config, const char* key) { return tokens_in(config.keys()[key]); })
      .value_or(std::vector<std::int64_t>());
}

std::optional<std::int64_t> first_token_in(const std::filesystem::path& folder) {
  const auto given = first_in(folder, {"bos_token_id"}, [](const Config& config, const char* key) {
    return config.keys()[key];
  });
  // Some files have -1 for none.
  return given && given->is_number_integer() && *given >= 0
             ? std::optional(given->get<std::int64_t>())
             : std::nullopt;
}

std::optional<std::int64_t> context_in(const std::filesystem::path& folder) {
  return first_in(folder, {"context_length", "n_positions", "max_position_embeddings"},
                  [](const Config& config, const char* key) { return config.count(key); });
}

}  // namespace tw::hub
