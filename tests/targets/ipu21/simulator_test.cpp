// The simulator is handed real packages with one thing broken.

#include "driver/core/reference_run.h"
#include "driver/files/tensor_files.h"
#include "driver/ipu21/ipu_program.h"
#include "helpers.h"
#include "support/agreement.h"
#include "targets/ipu21/audit/audit.h"
#include "targets/ipu21/compile/compile.h"
#include "targets/ipu21/package/container.h"

namespace tw::ipu {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

auto is_fault(const char* cause) {
  return AllOf(ContainsRegex("^tile [0-9]+, (before )?phase [0-9]+.* 0x[0-9a-f]+"),
               HasSubstr(cause));
}

class Simulation : public testing::Test {
 protected:
  NamedTensors inputs() { return {{"x", test::random_tensor(rng_, {40, 72})}}; }
  std::string fault() {
    return test::message_of([&] { IpuProgram(package_).run(inputs()); });
  }

  double error_of(IpuProgram& program) {
    const NamedTensors given = inputs();
    return compare(program.run(given).outputs.at("y"), driver::run_reference(model_, given).at("y"))
        .max_abs_error;
  }

  /// The phase that brings the first GEMM its operands, which is the step before it.
  ExchangeStep& operand_phase() { return std::get<ExchangeStep>((gemm_step() - 1)->work); }
  KernelCall& gemm() { return std::get<ComputeStep>(gemm_step()->work).calls[0].call; }

  std::vector<Step>::iterator gemm_step() {
    return std::ranges::find_if(package_.chips[0].steps, [](const Step& step) {
      const auto* compute = std::get_if<ComputeStep>(&step.work);
      return compute && compute->calls[0].call.kernel == Kernel::kGemm;
    });
  }

  /// Tile 0's row in that phase. Its rows are the first segment.
  std::span<isa::Word> row() {
    const ExchangeStep::RowSite& site = operand_phase().rows[0];
    return {reinterpret_cast<isa::Word*>(
                &package_.chips[0]
                     .image[package_.chips[0].segments[0].offset + site.address - kRowsStart]),
            site.words};
  }

  Rng rng_{7};
  graph::Graph model_ = test::residual_layers(3);
  Package package_ =
      decode(encode(compile(model_, {.target = {20},
                                     .exchange = {.rules = {.relocation = Relocation::kPatch}},
                                     .effort = 0,
                                     .plan = {{{{"layer0", Aspect::kLeft}, mid::Route()}}, {}}})
                        .package));
};

TEST_F(Simulation, LaterInferencesAreRightToo) {
  IpuProgram program(package_);
  for (int run = 0; run < 3; ++run) EXPECT_LT(error_of(program), 1e-4);
  EXPECT_EQ(program.time().total, program.run(inputs()).timing.total);
}

TEST_F(Simulation, ADroppedPatchGivesAWrongResult) {
  ASSERT_FALSE(operand_phase().rows[0].patches.empty());
  operand_phase().rows[0].patches.clear();
  IpuProgram program(package_);
  EXPECT_GT(error_of(program), 1e-2);
}

TEST_F(Simulation, AuditChecksEachPatchAgainstTheMemoryMap) {
  EXPECT_EQ(audit::audit(package_).cycles, IpuProgram(package_).time().total);
  operand_phase().rows[0].patches[0].step -= 64;
  EXPECT_THAT(test::message_of([&] { audit::audit(package_); }),
              AllOf(HasSubstr("tile 0, phase"), HasSubstr("apart")));
  operand_phase().rows[0].patches.clear();
  EXPECT_THAT(test::message_of([&] { audit::audit(package_); }), HasSubstr("moves by 0 bytes"));
}

TEST_F(Simulation, RefusesHalfOfAFusedKernel) {
  gemm().fusion = Fusion::kNormCast;
  gemm().ends_fusion = true;
  EXPECT_THAT(test::message_of([&] { decode(encode(package_)); }),
              HasSubstr("lacks the other half"));
}

TEST_F(Simulation, FaultsOnARowShiftedByOneCycle) {
  const auto delay =
      std::ranges::find_if(row(), [](isa::Word word) { return isa::kDelayXpic.matches(word); });
  *delay += isa::kDelayXpic.length.put(1);
  EXPECT_THAT(fault(), is_fault("mistimed receive"));
}

TEST_F(Simulation, FaultsOnARowOutsideExecutableMemory) {
  operand_phase().rows[0].address = kInterleavedStart;
  EXPECT_THAT(fault(), is_fault("misplaced row"));
}

TEST_F(Simulation, FaultsOnATensorInAnElementWithRows) {
  gemm().operands[2].address = kRowsStart + kElementBytes / 2;
  EXPECT_THAT(fault(), is_fault("misplaced row"));
}

TEST_F(Simulation, FaultsOnAValueThatNothingWrote) {
  package_.chips[0].steps.erase(gemm_step() - 1);
  --package_.chips[0].loops[0].end;
  EXPECT_THAT(fault(), is_fault("nothing has written"));
}

TEST_F(Simulation, FaultsOnAGemmWhoseOperandsShareAnElement) {
  gemm().operands[0].address = element_start(gemm().operands[1].address);
  EXPECT_THAT(fault(), is_fault("hazard"));
}

TEST_F(Simulation, FaultsOnAKernelOutsideTheTile) {
  gemm().operands[2].address = kIpu21.sram_end();
  EXPECT_THAT(fault(), is_fault("outside"));
}

TEST_F(Simulation, SurvivesAnyDamageThatKeepsTheChecksumValid) {
  const std::string good = encode(package_);
  const Sections sections = unwrap(good);
  int refused = 0;
  for (int trial = 0; trial < 400; ++trial) {
    std::array<std::string, 3> parts{std::string(sections.tables),
                                     std::string(sections.host_program),
                                     std::string(sections.image)};
    std::string& part = parts[trial % 10 < 8 ? 0 : trial % 10 - 7];
    part[rng_.integer(0, std::ssize(part) - 1)] ^= static_cast<char>(1 << rng_.integer(0, 7));
    try {
      IpuProgram program(decode(wrap(parts[0], parts[1], {{parts[2]}})));
      const auto& loops = program.package().chips[0].loops;
      if (loops.size() == 1 && loops[0].count > 100) continue;
      program.run(seeded_inputs(program.host_program()));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 40);
}

TEST(Timeline, JoinsTilesOnlyAtExchanges) {
  Timeline timeline({2});
  timeline.compute(Tile{0}, {1000, Basis::kVendor});
  timeline.compute(Tile{1}, {600});
  timeline.patch(Tile{1}, 300);  // Hidden behind tile 0.
  timeline.exchange([](Tile tile) { return tile == Tile{0} ? 50 : 80; });
  timeline.compute(Tile{1}, {10});
  const Timing timing = std::move(timeline).finish();
  EXPECT_EQ(timing.total, 1000 + 265 + 80 + 10);
  EXPECT_EQ(timing.critical_path.patching, 0);
  EXPECT_EQ(timing.average_tile.patching, 150);
  EXPECT_EQ(timing.assumed.vendor, 1000);
  EXPECT_EQ(timing.assumed.guessed, 0);
}

TEST(Sram, CopiesCarryUnwrittenHalvesAlong) {
  sim::Sram sram({2});
  constexpr Address kAt = kInterleavedStart;
  sram.mark_written(Tile{0}, kAt, 6);
  sram.copy_words(Tile{0}, kAt, Tile{1}, kAt, 2);
  EXPECT_EQ(sram.first_unwritten(Tile{1}, kAt, 6), std::nullopt);
  EXPECT_EQ(sram.first_unwritten(Tile{1}, kAt, 8), kAt + 6);
  sram.copy_local(Tile{1}, kAt + 2, kAt + 16, 6);
  EXPECT_EQ(sram.first_unwritten(Tile{1}, kAt + 16, 6), kAt + 20);
}

}  // namespace
}  // namespace tw::ipu
