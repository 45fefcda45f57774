#include "targets/ipu21/package/notes.h"

#include "support/error.h"

namespace tw::ipu {

void check(const Notes& notes, std::size_t steps, const Target& target) {
  // A page's script counts in doubles, and sums of these must stay exact.
  const auto is_count = [](std::int64_t n) { return n >= 0 && n < std::int64_t{1} << 48; };
  require(notes.step_operators.size() == steps, "the notes name operators for {} steps, not {}",
          notes.step_operators.size(), steps);
  for (const std::uint32_t op : notes.step_operators)
    require(op < notes.operators.size(), "the notes give a step an unknown operator");
  for (const Notes::Operator& op : notes.operators)
    require(is_count(op.estimate), "the notes give an operator an invalid estimate");
  for (const Notes::Phase& phase : notes.phases) {
    require(phase.step < steps && phase.steps >= 1 && phase.steps <= 2 &&
                phase.steps <= steps - phase.step && is_count(phase.estimate) &&
                is_count(phase.payload_bytes) && is_count(phase.fragments),
            "the notes have an invalid estimate for step {}", phase.step);
  }
  for (const Notes::Buffer& buffer : notes.buffers) {
    require(static_cast<int>(buffer.tile) < target.tiles &&
                target.machine.in_sram(buffer.address, buffer.bytes) &&
                buffer.kind <= Notes::Buffer::Kind::kInput &&
                buffer.tensor < notes.tensor_names.size() && buffer.first <= buffer.last &&
                buffer.last < steps,
            "the notes have an invalid buffer on tile {} at {:#x}", static_cast<int>(buffer.tile),
            buffer.address);
  }
}

}  // namespace tw::ipu
