#include "import/hub/gguf_names.h"

namespace tw::hub {
namespace {

class GgufNamer {
 public:
  GgufNamer(Architecture& a, const GgufConfig& config, const Gguf& file)
      : a_(a), m_(a.modules), config_(config), file_(file) {}

  void run() {
    m_.root = "";
    LayerInputModules& own = m_.layer_input;
    rename({{&m_.embedding, "token_embd"},
            {&m_.positions, "position_embd"},
            {&m_.layers, "blk"},
            {&m_.final_norm,
             file_.contains("token_embd_norm.weight") ? "token_embd_norm" : "output_norm"},
            {&m_.head, "output"},
            {&m_.layer_scale, "layer_output_scale.weight"},
            {&own.embedding, "per_layer_token_embd"},
            {&own.projection, "per_layer_model_proj"},
            {&own.norm, "per_layer_proj_norm"},
            {&own.gate, "inp_gate"},
            {&own.out, "proj"},
            {&own.out_norm, "post_norm"}});
    if (a_.norm == Architecture::Norm::kRmsPlusOne) a_.norm = Architecture::Norm::kRms;
    a_.has_inputs_first = false;
    a_.has_logit_bias = file_.contains("output.bias");
    name_attention();
    name_mlps();
    name_experts();
    name_recurrence();
  }

 private:
  /// Those that the family has.
  static void rename(std::initializer_list<std::pair<std::string_view*, const char*>> names) {
    for (const auto& [module, name] : names) {
      if (!module->empty()) *module = name;
    }
  }
  /// Whether some layer has the tensor, or else some layer with this mixer.
  bool has(std::string_view tensor, std::optional<Architecture::Mixer> mixer = {}) const {
    for (std::int64_t layer = 0; layer < std::ssize(a_.layers); ++layer) {
      if ((!mixer || a_.layers[layer].mixer == mixer) && config_.layer_has(layer, tensor))
        return true;
    }
    return false;
  }

  void name_attention() {
    m_.qkv = {"attn_q", "attn_k", "attn_v"};
    m_.joint_qkv = has("attn_qkv.weight", Architecture::Mixer::kAttention) ? "attn_qkv" : "";
    rename({{&m_.attention_norm, "attn_norm"},
            {&m_.query_norm, "attn_q_norm"},
            {&m_.key_norm, "attn_k_norm"},
            {&m_.sinks, "attn_sinks.weight"},
            {&m_.attention_out, "attn_output"},
            {&m_.attention_out_norm, "post_attention_norm"}});
    a_.rotates_neighbours = config_.family().rotates_neighbours;
    a_.has_qkv_bias = has("attn_q.bias") || has("attn_qkv.bias");
    a_.has_out_bias = has("attn_output.bias");
  }

  void name_mlps() {
    const bool is_shared = has("ffn_up_shexp.weight");
    const bool follows_attention =
        m_.attention_out_norm.empty() && has("post_attention_norm.weight");
    if (m_.has_gate_in_up && (is_shared || has("ffn_gate.weight"))) {
      m_.has_gate_in_up = false;
      m_.gate = "ffn_gate";
    }
    rename({{&m_.mlp_norm, follows_attention ? "post_attention_norm" : "ffn_norm"},
            {&m_.gate, is_shared ? "ffn_gate_shexp" : "ffn_gate"},
            {&m_.up, is_shared ? "ffn_up_shexp" : "ffn_up"},
            {&m_.down, is_shared ? "ffn_down_shexp" : "ffn_down"},
            {&m_.mlp_out_norm, "post_ffw_norm"}});
    a_.has_mlp_bias = has("ffn_up.bias");
  }

  void name_experts() {
    const bool is_joint = has("ffn_gate_up_exps.weight");
    m_.experts = {
        {{"ffn_gate_inp", is_joint ? "" : "ffn_gate_exps.weight",
          is_joint ? "ffn_gate_up_exps.weight" : "ffn_up_exps.weight", "ffn_down_exps.weight"}}};
    a_.mixture.has_inputs_first = false;
    a_.mixture.form.gate =
        graph::Experts::Gate::kApart;  // Or in the first half, but never in turns.
    rename({{&m_.dense_gate, "ffn_gate_inp_shexp"},
            {&m_.dense_out_norm, "post_ffw_norm_1"},
            {&m_.experts_norm, "pre_ffw_norm_2"},
            {&m_.experts_out_norm, "post_ffw_norm_2"},
            {&m_.router_gain, "ffn_gate_inp.scale"},
            {&m_.expert_scales, "ffn_down_exps.scale"}});
  }

  void name_recurrence() {
    using enum Architecture::Mixer;
    Architecture::Recurrence& r = a_.recurrence;
    RecurrentModules& own = m_.recurrent;
    own = r.mixer == kShortConv ? RecurrentModules{.in = "shortconv.in_proj",
                                                   .conv = "shortconv.conv",
                                                   .out = "shortconv.out_proj"}
                                : RecurrentModules{.in = "ssm_in",
                                                   .conv = "ssm_conv1d",
                                                   .norm = "ssm_norm",
                                                   .out = "ssm_out",
                                                   .step_bias = "ssm_dt.bias",
                                                   .decay = "ssm_a",
                                                   .skip = "ssm_d"};
    if (r.mixer == kDeltaNet) {
      using Names = std::pair<std::string_view, std::string_view>;
      std::tie(own.in, own.gate) =
          has("attn_qkv_gate.weight") ? Names("attn_qkv_gate", "") : Names("attn_qkv", "attn_gate");
      std::tie(own.rate, own.step) = has("ssm_beta_alpha.weight") ? Names("ssm_beta_alpha", "")
                                                                  : Names("ssm_beta", "ssm_alpha");
    }
    r.has_conv_bias = has(std::string(own.conv) + ".bias");
    r.has_bias = has(std::string(own.in) + ".bias");
    r.has_log_of_decay = false;
    r.alternates_key_heads = r.mixer == kDeltaNet;
  }

  Architecture& a_;
  Modules& m_;
  const GgufConfig& config_;
  const Gguf& file_;
};

}  // namespace

void name_as_in_gguf(Architecture& a, const GgufConfig& config, const Gguf& file) {
  GgufNamer(a, config, file).run();
}

}  // namespace tw::hub
