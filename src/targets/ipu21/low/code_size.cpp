#include "targets/ipu21/low/code_size.h"

#include <algorithm>
#include <bitset>
#include <utility>

namespace tw::ipu::low {
namespace {

/// Three elements are reserved for code. In ipu-stack's build, its kernels and the host's code
/// took 24,124 bytes of them, and this is what that leaves for the tile program.
constexpr std::int64_t kReservedForProgram = 3 * std::int64_t{kElementBytes} - 24'124;

// These are assumed, from ipu-stack's tile program and from the vendor's arguments.
constexpr std::int64_t kPhaseBytes = 60;
constexpr std::int64_t kCallBytes = 60;
/// A step's copies are a table that one loop goes through. One like the last adds only its offsets.
constexpr std::int64_t kCopyBytes = 12;
constexpr std::int64_t kOffsetsBytes = 4;
/// A convolution lists each worker's run for each tap, and a pool once.
constexpr std::int64_t kRunBytes = 6;

/// The code of a kernel that ipu-stack does not have, counted from the vendor's assembly.
std::int64_t kernel_bytes(Kernel kernel) {
  constexpr std::int64_t kConvolution = 2'700;
  constexpr std::int64_t kSmallKernel = 800;
  return kernel == Kernel::kConv ? kConvolution : kernel > Kernel::kConv ? kSmallKernel : 0;
}

std::int64_t call_bytes(const KernelCall& call) {
  if (!slides_window(call.kernel)) return kCallBytes;
  const Window& window = call.window;
  const std::int64_t runs =
      std::max<std::int64_t>(6, std::int64_t{window.images} * window.y.output);
  return kCallBytes + kRunBytes * runs * (call.kernel == Kernel::kConv ? window.taps() : 1);
}

}  // namespace

std::vector<std::int64_t> extra_code_bytes(const Program& program) {
  std::vector<std::int64_t> bytes(program.target.tiles);
  std::vector<std::bitset<kKernelCount>> has_kernel(bytes.size());
  std::int64_t phases = 0;  // Every tile takes part in every barrier.
  for (const Step& step : program.steps) {
    const auto* compute = std::get_if<Compute>(&step.work);
    if (compute == nullptr) {
      ++phases;
      continue;
    }
    std::vector<const KernelCall*> last_call(bytes.size());
    for (const Call& entry : compute->calls) {
      const std::size_t tile = index_of(entry.tile);
      const KernelCall* before = std::exchange(last_call[tile], &entry.call);
      if (before != nullptr && before->kernel == Kernel::kCopy &&
          entry.call.kernel == Kernel::kCopy) {
        const bool is_alike =
            before->rows == entry.call.rows && before->columns == entry.call.columns;
        bytes[tile] += is_alike ? kOffsetsBytes : kCopyBytes;
        continue;
      }
      auto is_known = has_kernel[tile][index_of(entry.call.kernel)];
      bytes[tile] += call_bytes(entry.call) + (is_known ? 0 : kernel_bytes(entry.call.kernel));
      is_known = true;
    }
  }
  for (std::int64_t& own : bytes)
    own = std::max<std::int64_t>(own + phases * kPhaseBytes - kReservedForProgram, 0);
  return bytes;
}

}  // namespace tw::ipu::low
