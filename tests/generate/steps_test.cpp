#include "generate/paged_steps.h"
#include "generate/tiny_models.h"
#include "targets/cpu/tiling.h"
#include "targets/cpu/weights.h"
#include "targets/cuda/plan.h"
#include "tiled/host_executor.h"
#include "tiled/split_keys.h"

namespace tw::generate {
namespace {

struct StepCase {
  const char* keys;
  bool runs_on_cuda = false;
};
const std::vector<StepCase> kStepCases{
    {R"("model_type": "gemma2", "sliding_window": 5, "query_pre_attn_scalar": 1)", true},
    {R"("model_type": "gpt_oss", "sliding_window": 5, "num_local_experts": 5, "num_experts_per_tok": 2)"},
    {R"("model_type": "qwen3_5_moe_text", "full_attention_interval": 2, "num_experts": 3,
        "num_experts_per_tok": 2, "moe_intermediate_size": 9, "shared_expert_intermediate_size": 7,
        "linear_key_head_dim": 5, "linear_value_head_dim": 6, "linear_num_key_heads": 2,
        "linear_num_value_heads": 4)"},
    {R"("model_type": "granitemoehybrid", "num_local_experts": 0, "shared_intermediate_size": 9,
        "mamba_n_heads": 4, "mamba_d_state": 5)"}};

class Steps : public testing::TestWithParam<StepCase> {};
INSTANTIATE_TEST_SUITE_P(Families, Steps, testing::ValuesIn(kStepCases));

/// The verifier and the host executor share nothing with the kernels or with the pages' layout.
TEST_P(Steps, AreWhatTheHostExecutorMakesOfThemInAnyOrder) {
  hub::Checkpoint for_cpu = test::tiny_model(GetParam().keys);
  driver::Options options;
  options.threads = options.cached_shapes = 3;
  const auto engine = driver::make_cpu_engine(for_cpu.matrices, options);
  PagedSteps steps(std::move(for_cpu.decoder), *engine);
  PagePool pool(steps.store(), 0, 0, steps.states());
  std::array pages{PagePool::Sequence(pool, {}, 0), PagePool::Sequence(pool, {}, 0)};

  const hub::Checkpoint model = test::tiny_model(GetParam().keys);
  cpu::Weights weights(model.matrices);
  tiled::HostCache cache;
  Rng rng(2);
  std::array<Tokens, 2> texts;
  for (const Shape& counts : {Shape{60, 3}, Shape{7, 1}, Shape{230, 1}, Shape{1, 1}}) {
    std::vector<Feed> feeds;
    Shape tokens;
    Shape picked;
    Shape positions;
    cache.places.clear();
    for (const int sequence : {0, 1}) {
      Tokens& text = texts[sequence];
      const std::int64_t cached = std::ssize(text);
      while (std::ssize(text) < cached + counts[sequence]) {
        cache.places.push_back({sequence, positions.emplace_back(std::ssize(text))});
        tokens.push_back(text.emplace_back(rng.integer(0, test::kSpoiltToken - 1)));
      }
      picked.push_back(std::ssize(tokens) - 1);
      pages[sequence].reserve(std::ssize(text));
      feeds.push_back({std::span(text).subspan(cached), cached, 1, &pages[sequence]});
    }
    std::vector<Tensor> inputs = model.decoder->at_positions(positions);
    inputs.insert(inputs.begin(), {Tensor::from({DType::kI64, {std::ssize(tokens)}}, tokens),
                                   Tensor::from({DType::kI64, {2}}, picked)});
    const auto lowered = [&](tiled::Repertoire repertoire) {
      return lower(model.decoder->step(std::ssize(tokens), 2), inputs.size(), weights.source(),
                   repertoire);
    };
    const tiled::Program full = lowered(tiled::Repertoire::kFull);
    tiled::HostCache next;
    const std::vector<float> found =
        steps.step(feeds, {}).part(0, 2 * model.vocabulary).to<float>();
    for (const int sequence : {0, 1}) pages[sequence].commit(texts[sequence]);
    std::vector programs{
        tile(full, cpu::Tiling(4, {})),
        tile(split_keys(full, [](std::int64_t) { return 3; }), cpu::Tiling(32, {}))};
    if (GetParam().runs_on_cuda)
      programs.push_back(gpu::make_plan(lowered(tiled::Repertoire::kBasic)).program);
    for (const tiled::Program& program : programs) {
      const tiled::Placement placement = place(program);
      const tiled::Schedule order = schedule(program, placement);
      verify(program, placement, order);
      tiled::HostCache after = cache;
      const NamedTensors wanted =
          run_on_host(program, placement, order, weights.source(), inputs, rng.next(), &after);
      EXPECT_THAT(found,
                  testing::Pointwise(testing::FloatNear(1e-4F), wanted.at("logits").to<float>()));
      next = std::move(after);
    }
    cache = std::move(next);
  }
}

}  // namespace
}  // namespace tw::generate
