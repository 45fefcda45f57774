#include "targets/ipu21/exchange/sharing.h"

#include <algorithm>
#include <map>

#include "support/arithmetic.h"

namespace tw::ipu::exchange {
namespace {

/// A 16-bit offset and the word.
constexpr std::int64_t kSharingPatchBytes = 6;

std::int64_t stored_bytes(const Row& row) {
  return row.active() ? round_up(std::ssize(row.words) * kWordBytes, kRowAlignment) : 0;
}

struct Group {
  std::vector<std::size_t> phases;
  std::vector<std::uint32_t> varying = {};
  std::int64_t saving = 0;
};

std::vector<Group> find_groups(std::span<const Row* const> rows) {
  std::map<std::vector<isa::Word>, Group> by_shape;
  for (std::size_t phase = 0; phase < rows.size(); ++phase) {
    std::vector<isa::Word> shape = rows[phase]->words;
    isa::for_each_address(
        shape, [&](std::size_t at, isa::Field field, bool) { shape[at] &= ~field.mask(); });
    by_shape[shape].phases.push_back(phase);
  }
  std::vector<Group> groups;
  for (auto& [shape, group] : by_shape) {
    const Row& first = *rows[group.phases[0]];
    std::vector<bool> varies(shape.size());
    for (const std::size_t phase : group.phases) {
      for (std::size_t at = 0; at < shape.size(); ++at)
        varies[at] = varies[at] || rows[phase]->words[at] != first.words[at];
      for (const Patch& patch : rows[phase]->patches) varies[patch.offset] = true;
    }
    for (std::uint32_t at = 0; at < shape.size(); ++at) {
      if (varies[at]) group.varying.push_back(at);
    }
    const std::int64_t users = std::ssize(group.phases);
    group.saving =
        (users - 1) * stored_bytes(first) - users * std::ssize(group.varying) * kSharingPatchBytes;
    if (group.saving > 0) groups.push_back(std::move(group));
  }
  std::ranges::stable_sort(groups, std::greater(), &Group::saving);
  return groups;
}

}  // namespace

RowStore store_rows(std::span<const Row* const> rows, std::int64_t budget) {
  RowStore store{std::vector<RowStore::Use>(rows.size())};
  std::vector<std::size_t> owner(rows.size());  // The phase whose copy each uses.
  for (std::size_t phase = 0; phase < rows.size(); ++phase) {
    owner[phase] = phase;
    store.bytes += stored_bytes(*rows[phase]);
  }
  for (const Group& group : store.bytes > budget ? find_groups(rows) : std::vector<Group>()) {
    if (store.bytes <= budget) break;
    store.bytes -= group.saving;
    for (const std::size_t phase : group.phases) {
      owner[phase] = group.phases[0];
      const Row& row = *rows[phase];
      for (const std::uint32_t at : group.varying) {
        if (!std::ranges::binary_search(row.patches, at, {}, &Patch::offset))
          store.uses[phase].sharing_patches.push_back({at, row.words[at]});
      }
    }
  }
  std::int64_t next = 0;
  for (std::size_t phase = 0; phase < rows.size(); ++phase) {
    store.uses[phase].offset = owner[phase] == phase ? next : store.uses[owner[phase]].offset;
    if (owner[phase] == phase) next += stored_bytes(*rows[phase]);
  }
  store.bytes = round_up(store.bytes, kRowAlignment);
  return store;
}

}  // namespace tw::ipu::exchange
