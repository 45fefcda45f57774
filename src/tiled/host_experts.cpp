#include "tiled/host_experts.h"

#include "support/error.h"

namespace tw::tiled {

Tensor group_on_host(const Tensor& shares, std::int64_t slots) {
  const std::int64_t rows = shares.shape()[0];
  const std::int64_t experts = shares.shape()[1];
  const std::int64_t each = slots / rows;
  std::vector<std::int64_t> table(GroupRows::kRows * slots, GroupRows::kEmpty);
  std::vector<std::int64_t> taken(rows);
  for (std::int64_t expert = 0, slot = 0; expert < experts; ++expert) {
    for (std::int64_t row = 0; row < rows; ++row) {
      if (shares.span<float>()[row * experts + expert] == 0 || taken[row] == each) continue;
      table[GroupRows::kExpertOfSlot * slots + slot] = expert;
      table[GroupRows::kRowOfSlot * slots + slot] = row;
      table[GroupRows::kSlotsOfRows * slots + row * each + taken[row]++] = slot++;
    }
  }
  return Tensor::from({DType::kI64, {GroupRows::kRows, slots}}, table);
}

void require_slots(const Tensor& groups, std::int64_t experts, std::int64_t rows) {
  const std::span<const std::int64_t> table = groups.span<std::int64_t>();
  const std::int64_t slots = groups.shape()[1];
  for (std::int64_t slot = 0; slot < slots; ++slot) {
    const std::int64_t expert = table[GroupRows::kExpertOfSlot * slots + slot];
    const std::int64_t row = table[GroupRows::kRowOfSlot * slots + slot];
    require((expert == GroupRows::kEmpty && row == GroupRows::kEmpty) ||
                (expert >= 0 && expert < experts && row >= 0 && row < rows),
            "slot {} has row {} of expert {}", slot, row, expert);
  }
}

Tensor mix_on_host(const MixExperts& op, const Tensor& results, const Tensor& groups,
                   const Tensor& shares) {
  const std::int64_t rows = shares.shape()[0];
  const std::int64_t width = results.shape()[1];
  const std::int64_t slots = groups.shape()[1];
  const std::span<const std::int64_t> table = groups.span<std::int64_t>();
  require_slots(groups, shares.shape()[1], slots / op.slots_of_row);
  std::vector<double> sums(rows * width);
  for (std::int64_t slot = 0; slot < slots; ++slot) {
    const std::int64_t row = table[GroupRows::kRowOfSlot * slots + slot] - op.first_row;
    if (row < 0 || row >= rows) continue;
    const std::int64_t expert = table[GroupRows::kExpertOfSlot * slots + slot];
    const double share = shares.span<float>()[row * shares.shape()[1] + expert];
    for (std::int64_t i = 0; i < width; ++i)
      sums[row * width + i] += share * results.span<float>()[slot * width + i];
  }
  return Tensor::from({DType::kF32, {rows, width}}, sums);
}

}  // namespace tw::tiled
