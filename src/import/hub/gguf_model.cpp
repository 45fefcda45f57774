#include "import/hub/gguf_model.h"

#include <fmt/format.h>

#include <charconv>
#include <set>

#include "import/hub/gguf_names.h"
#include "import/hub/transformer.h"

namespace tw::hub {
namespace {

/// A chat template's end of turn may be none of the tokens that the metadata names.
const std::set<std::string_view> kEndsOfTurn{
    "<|eot_id|>",    "<|eom_id|>",      "<|im_end|>",           "<|end|>",    "<end_of_turn>",
    "<eos>",         "<turn|>",         "<|tool_response>",     "<|return|>", "<|call|>",
    "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>"};

class GgufModel {
 public:
  explicit GgufModel(const Gguf& file) : file_(file), config_(file) {}

  Checkpoint read() && {
    Architecture architecture = read_architecture(config_.configuration());
    name_as_in_gguf(architecture, config_, file_);
    finish_ropes(architecture);
    pass_over_spare_tensors(architecture);
    Checkpoint checkpoint = build_transformer(
        std::move(architecture),
        {[&](const std::string& name) { return file_.contains(name); },
         [&](const std::string& name, const Shape& /*shape*/) { return take(name, {}); },
         [&](const std::string& name, RowRange rows) { return take(name, rows); }});
    // One that is left out would be a part of the model that does not run.
    for (const std::string& name : file_.tensor_names())
      require(taken_.contains(name), "it has the tensor '{}', which is not supported", name);
    read_special_tokens(checkpoint);
    return checkpoint;
  }

 private:
  Tensor take(const std::string& name, std::optional<RowRange> rows) {
    taken_.insert(name);
    return file_.tensor(name, rows);
  }

  /// Layers that predict further tokens are only for drafts, and one that shares a cache may still
  /// have weights for its own.
  void pass_over_spare_tensors(const Architecture& a) {
    for (const std::string& name : file_.tensor_names()) {
      std::size_t layer = 0;
      if (!name.starts_with("blk.")) continue;
      const std::string_view rest =
          std::from_chars(name.data() + 4, name.data() + name.size(), layer).ptr;
      if (layer >= a.layers.size()
              ? std::cmp_less(layer, config_.keys().count("block_count"))
              : a.layers[layer].shares_cache_of &&
                    (rest.starts_with(".attn_k") || rest.starts_with(".attn_v")))
        taken_.insert(name);
    }
  }

  void finish_ropes(Architecture& a) {
    if (a.ropes.empty()) return;
    taken_.insert({"rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"});
    Rope& rope = a.ropes[0];
    const std::int64_t pairs = std::ssize(rope.frequencies);
    require(config_.keys().count("rope.dimension_count", 2 * pairs) == 2 * pairs,
            "'rope.dimension_count' is not the size of a head, which is not supported for '{}'",
            config_.family().architecture);
    rope.amplitude *= static_cast<float>(config_.keys().positive("rope.scaling.attn_factor", 1));
    if (!file_.contains("rope_freqs.weight")) return;
    const std::vector<float> factors = config_.factors("rope_freqs.weight");
    require(std::ssize(factors) == pairs, "'rope_freqs.weight' must be {} numbers", pairs);
    for (std::int64_t pair = 0; pair < pairs; ++pair) rope.frequencies[pair] /= factors[pair];
  }

  void read_special_tokens(Checkpoint& checkpoint) const {
    const Json& metadata = file_.metadata();
    const auto token = [&](const char* name) -> std::optional<std::int64_t> {
      const Json id = metadata.value(fmt::format("tokenizer.ggml.{}_token_id", name), Json());
      if (!id.is_number_integer() || id < 0 || id >= checkpoint.vocabulary) return {};
      return id.get<std::int64_t>();
    };
    checkpoint.first_token = token("bos");
    std::set<std::int64_t> stops;
    for (const char* name : {"eos", "eot", "eom"}) {
      if (const auto id = token(name)) stops.insert(*id);
    }
    if (metadata.contains("tokenizer.ggml.tokens")) {
      const Json& spellings = list_member(metadata, "tokenizer.ggml.tokens");
      for (std::int64_t id = 0; id < std::min(std::ssize(spellings), checkpoint.vocabulary); ++id) {
        const auto* spelling = spellings[id].get_ptr<const std::string*>();
        if (spelling == nullptr || !kEndsOfTurn.contains(*spelling)) continue;
        // In gpt-oss this one ends its thinking, and the turn goes on.
        if (*spelling != "<|end|>" || config_.family().architecture != "gpt-oss") stops.insert(id);
      }
    }
    checkpoint.stop_tokens.assign(stops.begin(), stops.end());
  }

  const Gguf& file_;
  GgufConfig config_;
  std::set<std::string> taken_;
};

}  // namespace

Checkpoint read_gguf_checkpoint(const std::filesystem::path& path) {
  const Gguf file(path);
  return in_context([&] { return fmt::format("'{}'", path.string()); },
                    [&] { return GgufModel(file).read(); });
}

}  // namespace tw::hub
