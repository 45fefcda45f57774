// Each stage's verifier accepts the real result, and rejects a damaged one.

#include "driver/core/reference_run.h"
#include "driver/ipu21/ipu_program.h"
#include "graph/serialize.h"
#include "helpers.h"
#include "passes/passes.h"
#include "support/agreement.h"
#include "targets/ipu21/emit/emit.h"
#include "targets/ipu21/low/estimate.h"

namespace tw::ipu {
namespace {

using testing::HasSubstr;

template <class Work, class Steps>
Work& first(Steps& steps) {
  return std::get<Work>(std::ranges::find_if(steps, [](auto& step) {
                          return std::holds_alternative<Work>(step.work);
                        })->work);
}

class Stages : public testing::Test {
 protected:
  void build(const low::Options& options) {
    program_ = low::lower(plan_, options);
    placement_ = place::place(program_, plan_, low::Estimator().estimate(plan_, options).row_bytes);
    schedule_ = exchange::schedule(program_, placement_, {{Relocation::kPatch}});
    emitted_ = emit::emit(plan_, program_, placement_, schedule_);
  }
  Package package() const {
    Package whole;
    whole.chips.emplace_back(emitted_.chip).from_host = {0};
    whole.host_program = serialize(passes::split_host(model_).host);
    whole.outputs = {{"y", model_.type(model_.outputs[0].value), -1, emitted_.outputs[0]}};
    return whole;
  }
  void SetUp() override { build({}); }

  std::string verdict() const {
    return test::message_of<InternalError>([&] {
      mid::verify(plan_);
      low::verify(program_);
      place::verify(placement_, program_, plan_);
      exchange::verify(schedule_, program_);
      emit::verify(emitted_);
    });
  }

  const low::Call& gemm() const {
    for (const low::Step& step : program_.steps) {
      const auto* compute = std::get_if<low::Compute>(&step.work);
      if (compute && compute->calls[0].call.kernel == Kernel::kGemm) return compute->calls[0];
    }
    throw std::logic_error("there is no GEMM");
  }

  graph::Graph model_ = test::residual_layers(3, 100, 136);
  mid::Program plan_ = mid::plan(passes::roll_layers(model_), {24}, {});
  low::Program program_;
  place::Placement placement_;
  exchange::Schedule schedule_;
  emit::Emitted emitted_;
};

TEST_F(Stages, AcceptTheirOwnResults) { EXPECT_EQ(verdict(), "nothing was thrown"); }

TEST_F(Stages, MidRejectsAMissingConversion) {
  plan_.ops.erase(plan_.ops.begin());
  EXPECT_THAT(verdict(), HasSubstr("before it is written"));
}

TEST_F(Stages, MidRejectsTwoCellsOnOneTile) {
  auto& owners = plan_.values[plan_.inputs[0]].layout.owners;
  owners[1] = owners[0];
  EXPECT_THAT(verdict(), HasSubstr("different owners"));
}

TEST_F(Stages, LowRejectsATransferPastItsBuffer) {
  first<low::Exchange>(program_.steps).transfers[0].words += 100'000;
  EXPECT_THAT(verdict(), HasSubstr("reaches outside"));
}

TEST_F(Stages, PlaceRejectsLiveBuffersThatOverlap) {
  placement_.addresses[gemm().buffers[2]] = placement_.addresses[gemm().buffers[0]] - kPanelBytes;
  EXPECT_THAT(verdict(), HasSubstr("while both are alive"));
}

TEST_F(Stages, PlaceRejectsAGemmResultInExecutableMemory) {
  placement_.addresses[gemm().buffers[0]] = kInterleavedStart - kElementBytes;
  EXPECT_THAT(verdict(), HasSubstr("outside its region"));
}

TEST_F(Stages, ExchangeRejectsRowsWithoutTheirPatches) {
  for (auto& phase : schedule_.phases) phase.rows[3].patches.clear();
  EXPECT_THAT(verdict(), HasSubstr("does not follow its weights"));
}

TEST_F(Stages, EmitRejectsSegmentsThatOverlap) {
  emitted_.chip.segments.push_back(emitted_.chip.segments.back());
  EXPECT_THAT(verdict(), HasSubstr("segments overlap"));
}

TEST_F(Stages, StagingShortensRowsAndKeepsTheResult) {
  const NamedTensors inputs = [] {
    Rng rng(3);
    return NamedTensors{{"x", test::random_tensor(rng, {100, 136})}};
  }();
  const auto longest_rows = [&] { return std::ranges::max(exchange::row_bytes(schedule_)); };
  const Tensor direct = IpuProgram(package()).run(inputs).outputs.at("y");
  const std::int64_t direct_rows = longest_rows();
  build({.most_fragments = 8});
  EXPECT_LT(longest_rows(), direct_rows);
  EXPECT_TRUE(IpuProgram(package()).run(inputs).outputs.at("y") == direct);
  EXPECT_LT(compare(direct, driver::run_reference(model_, inputs).at("y")).max_abs_error, 1e-4);
}

}  // namespace
}  // namespace tw::ipu
