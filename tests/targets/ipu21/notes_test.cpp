#include "helpers.h"
#include "targets/ipu21/compile/compile.h"

namespace tw::ipu {
namespace {

TEST(Notes, ThatPointOutsideThePackageAreRefused) {
  const Package whole = compile(test::residual_layers(2), {.target = {16}, .effort = 0}).package;
  const auto steps = static_cast<std::uint32_t>(whole.chips[0].steps.size());
  const std::vector<std::function<void(Notes&)>> damages{
      [](Notes& n) { n.step_operators.pop_back(); },
      [](Notes& n) { n.step_operators[0] = n.operators.size(); },
      [](Notes& n) { n.operators[0].estimate = -1; },
      [&](Notes& n) {
        n.phases[0] = {steps - 1, 2, 0, 0, 0};
      },
      [](Notes& n) { n.buffers[0].tile = Tile{16}; },
      [](Notes& n) { n.buffers[0].address = kIpu21.sram_end(); },
      [](Notes& n) { n.buffers[0].kind = Notes::Buffer::Kind{4}; },
      [](Notes& n) { n.buffers[0].tensor = n.tensor_names.size(); },
      [&](Notes& n) { n.buffers[0].last = steps; },
  };
  EXPECT_EQ(encode(decode(encode(whole))), encode(whole));
  for (const auto& damage : damages) {
    Package package = whole;
    damage(package.chips[0].notes.value());
    EXPECT_THAT(test::message_of([&] { decode(encode(package)); }), testing::HasSubstr("the notes"))
        << "damage " << &damage - damages.data();
  }
}

}  // namespace
}  // namespace tw::ipu
