// Packages whose checksum is right, and whose tables ask for what no compiler would.

#include <flatbuffers/flatbuffers.h>

#include <set>

#include "driver/files/tensor_files.h"
#include "driver/ipu21/ipu_program.h"
#include "graph/serialize.h"
#include "helpers.h"
#include "support/json.h"
#include "targets/ipu21/audit/audit.h"
#include "targets/ipu21/compile/compile.h"
#include "targets/ipu21/package/container.h"
#include "targets/ipu21/sim/run_kernel.h"

namespace tw::ipu {
namespace {

using testing::HasSubstr;

class Crafted : public testing::Test {
 protected:
  Crafted() { package_.chips[0].notes.reset(); }

  static std::string refusal(const std::string& bytes) {
    return test::message_of([&] {
      IpuProgram program(decode(bytes));
      program.run(seeded_inputs(program.host_program()));
    });
  }
  std::string refusal() const { return refusal(encode(package_)); }

  /// On the last tile, past whose end there is no other.
  void append(const KernelCall& call) {
    package_.chips[0].steps.push_back({ComputeStep{{{Tile{15}, call}}}, ""});
  }

  Package package_ =
      compile(test::residual_layers(3, 4, 16), {.target = {16}, .effort = 0}).package;
};

KernelCall copy_call(std::int32_t rows, std::int32_t bytes, Operand to, Operand from) {
  to.form = from.form = Operand::Form::kFull;
  return {.kernel = Kernel::kCopy, .rows = rows, .columns = bytes, .operands = {to, from}};
}

TEST_F(Crafted, AKernelCannotReachPastItsTile) {
  constexpr Operand kInside{.address = kInterleavedStart};
  for (const Operand& outside :
       {Operand{.address = 0}, Operand{.address = kIpu21.tensors_end() - 2},
        Operand{.address = 0xFFFFFFFC},
        Operand{.address = kInterleavedStart, .pitch = 0x7FFFFFFE}}) {
    for (const KernelCall& call :
         {copy_call(3, 8, outside, kInside), copy_call(3, 8, kInside, outside)}) {
      append(call);
      EXPECT_THAT(refusal(), HasSubstr("outside the memory")) << outside.address;
      package_.chips[0].steps.pop_back();
    }
  }
}

TEST_F(Crafted, AnOperandCannotStepOutOfItsTile) {
  const auto step = static_cast<std::uint32_t>(package_.chips[0].steps.size());
  package_.chips[0].loops.push_back({step, step + 1, 9});
  append(copy_call(1, 8, {.address = kInterleavedStart, .step = 0x20000},
                   {.address = kInterleavedStart}));
  EXPECT_THAT(refusal(), HasSubstr("iteration 4"));
}

TEST_F(Crafted, LoadsAndReadsStayInsideTheTiles) {
  const Package good = package_;
  package_.chips[0].segments.back().address = kIpu21.sram_end() - 4;
  package_.chips[0].segments.back().bytes = 8;
  EXPECT_THAT(refusal(), HasSubstr("outside SRAM"));
  package_ = good;
  package_.outputs[0].binding.shards[0].tile = Tile{16};
  EXPECT_THAT(refusal(), HasSubstr("outside SRAM"));
  package_ = good;
  package_.chips[0].inputs[0].shards[0].origin[kRow] = 4;
  EXPECT_THAT(refusal(), HasSubstr("outside its tensor"));
}

TEST_F(Crafted, ATensorCannotBeLargerThanTheChip) {
  Package::Output& output = package_.outputs[0];
  output.type.shape = {20'000, 100'000};
  output.binding = {DType::kF32, Order::kRows, {1, 20'000, 100'000}, {}};
  for (std::int64_t row = 0; row < 20'000; ++row)
    output.binding.shards.push_back({Tile{0}, kInterleavedStart, {0, row, 0}, {1, 1, 100'000}});
  EXPECT_THAT(refusal(), HasSubstr("larger than all the tiles"));
}

TEST_F(Crafted, WorkIsBounded) {
  constexpr Operand kSameBytes{.address = kInterleavedStart};
  append(copy_call(600'000, 400'000, kSameBytes, kSameBytes));
  EXPECT_THAT(refusal(), HasSubstr("more bytes than a tile has"));
  package_.chips[0].steps.back() = {ComputeStep{}, ""};
  package_.chips[0].steps.resize(100, package_.chips[0].steps.back());
  package_.chips[0].loops = {{0, 100, 600'000}};
  EXPECT_THAT(refusal(), HasSubstr("limit of 8388608 steps"));
}

TEST_F(Crafted, MovingSourcesCannotFillMemory) {
  Traffic traffic;
  traffic.iterations = 600'000;
  traffic.destinations = {{Tile{1}, kInterleavedStart}};
  for (std::int32_t i = 0; i < 1000; ++i) {
    traffic.drifts.push_back({0, 4 + 4 * i});
    traffic.transfers.push_back({Tile{0}, false, kInterleavedStart, 1, i, 0, 1});
  }
  package_.chips[0].steps.push_back(
      {ExchangeStep{std::vector<ExchangeStep::RowSite>(16), traffic}, ""});
  EXPECT_THAT(refusal(), HasSubstr("move in too many ways"));
}

TEST_F(Crafted, OneStringCannotBeLoadedManyTimes) {
  package_.chips[0].weight_names.resize(1000);
  package_.chips[0].weight_names[0] = std::string(1 << 20, 'w');
  const std::string good = encode(package_);
  const Sections sections = unwrap(good);
  std::string tables(sections.tables);
  constexpr flatbuffers::voffset_t kWeightNames = 4 + 2 * 10;  // The package's eleventh field.
  auto* offsets = flatbuffers::GetMutableRoot<flatbuffers::Table>(tables.data())
                      ->GetPointer<flatbuffers::Vector<std::uint32_t>*>(kWeightNames);
  for (std::uint32_t i = 1; i < offsets->size(); ++i) offsets->Mutate(i, offsets->Get(0) - 4 * i);
  EXPECT_THAT(refusal(wrap(tables, sections.host_program, {&sections.image, 1})),
              HasSubstr("overlap"));
}

TEST_F(Crafted, AListOfWideElementsMustBeAligned) {
  const std::string good = encode(package_);
  const Sections sections = unwrap(good);
  std::string tables(sections.tables);
  constexpr flatbuffers::voffset_t kSegments = 4 + 2 * 9;  // The package's tenth field.
  auto* root = flatbuffers::GetMutableRoot<flatbuffers::Table>(tables.data());
  // The list now starts one word later, with a length of one.
  root->SetField(kSegments, root->GetField<std::uint32_t>(kSegments, 0) + 4);
  *root->GetPointer<std::uint32_t*>(kSegments) = 1;
  EXPECT_THAT(refusal(wrap(tables, sections.host_program, {&sections.image, 1})),
              HasSubstr("misaligned"));
}

/// A valid call of any kernel, with each operand in the middle of an element of its own.
KernelCall random_call(Rng& rng) {
  constexpr std::array<std::string_view, 15> kForms{"FFFF",  "FFFFF", "FFR-F", "F",    "FF",
                                                    "CF",    "FFF",   "FFR",   "FFC",  "FFRR",
                                                    "FFRRF", "FF-C",  "FFFC",  "FCRS", "FSC"};
  const auto size = [&] { return static_cast<std::int32_t>(rng.integer(1, 40)); };
  for (;;) {
    KernelCall call{.kernel = static_cast<Kernel>(rng.integer(0, kKernelCount - 1)),
                    .dtype = std::array{DType::kF32, DType::kF16, DType::kF8}[rng.integer(0, 2)],
                    .function = static_cast<Function>(rng.integer(0, kFunctionCount - 1)),
                    .rows = size(),
                    .columns = size(),
                    .inner = size(),
                    .parameter = 1};
    call.in_panels = rng.integer(0, 3) == 0;
    if (slides_window(call.kernel)) {
      const auto few = [&] { return static_cast<std::int32_t>(rng.integer(1, 3)); };
      const auto slide = [&] {
        return Window::Slide{2 * few(), few(), few(), few(), few(), few() - 2};
      };
      call.window = {few(), slide(), slide()};
      call.rows = static_cast<std::int32_t>(call.window.outputs());
      if (few() == 1) call.window.group_channels = call.window.group_filters = kPanelColumns;
    }
    const std::string_view forms = kForms[rng.integer(0, kForms.size() - 1)];
    for (std::size_t i = 0; i < forms.size(); ++i) {
      call.operands[i] = {static_cast<Operand::Form>(std::string_view("-FRCS").find(forms[i])),
                          static_cast<Address>(kInterleavedStart + 0x1000 + 0x8000 * i), 0,
                          2 * size()};
      call.operands[i].wide = rng.integer(0, 5) == 0;
    }
    try {
      check_signature(call);
      sim::check_placement(call, kIpu21, 0);
      return call;
    } catch (const Error&) {
    }
  }
}

/// Runs a call on a tile that is all `background` but for its operands. Gives what it wrote.
std::string result_against(char background, const KernelCall& call, sim::Sram& sram) {
  char* tile = reinterpret_cast<char*>(sram.at(Tile{0}, kSramStart));
  std::memset(tile, background, kIpu21.tile_bytes);
  const auto for_each_run = [&](auto visit) {
    for (int i = 0; i < kMostOperands; ++i) {
      if (!call.operands[i].in_memory()) continue;
      const Access access = access_of(call, i);
      for (std::int64_t row = 0; row < access.rows; ++row)
        visit(tile + (call.operands[i].address - kSramStart) + row * access.pitch, access);
    }
  };
  for_each_run([&](char* at, const Access& access) {
    // A cache keeps what is not written.
    if (!access.writes || call.kernel == Kernel::kWriteCache) std::memset(at, 0x3C, access.bytes);
  });
  std::string before(tile, kIpu21.tile_bytes);
  sim::Numerics numerics;
  sim::run_kernel(call, 0, Tile{0}, sram, numerics);
  std::string written;
  for_each_run([&](char* at, const Access& access) {
    if (!access.writes) return;
    written.append(at, access.bytes);
    std::memcpy(&before[at - tile], at, access.bytes);
  });
  EXPECT_TRUE(before == std::string_view(tile, kIpu21.tile_bytes))
      << name_of(call) << " wrote elsewhere";
  return written;
}

// The simulator checks only the ranges that a call declares, so those must be all that it touches.
TEST(KernelCalls, TouchOnlyWhatTheyDeclare) {
  Rng rng(1);
  sim::Sram sram({1});
  sram.mark_written(Tile{0}, kSramStart, kIpu21.tile_bytes);
  std::set<Kernel> tried;
  for (int trial = 0; trial < 3000; ++trial) {
    const KernelCall call = random_call(rng);
    tried.insert(call.kernel);
    EXPECT_EQ(result_against('\x11', call, sram), result_against('\xFF', call, sram))
        << name_of(call) << " read elsewhere, in trial " << trial;
  }
  EXPECT_EQ(tried.size(), kKernelCount);
}

}  // namespace
}  // namespace tw::ipu
