#include "runtime/cuda/list_image.h"

#include <algorithm>
#include <cstring>

namespace tw::cuda::detail {
namespace {

std::uint32_t units_of(const ListedTask& task) {
  return (sizeof(Record) + task.arguments.size() + kCopyBytes - 1) / kCopyBytes;
}

std::uint32_t pages_of(const StagedLoad& load) {
  return (load.row_bytes - 1) / load.slice_bytes + 1;
}

void set_doorbells(Record& record, const std::vector<std::uint32_t>& gates,
                   std::vector<std::uint32_t>& spilled) {
  record.doorbells = gates.size();
  if (gates.size() <= kInlineDoorbells) {
    std::ranges::copy(gates, record.inline_doorbells);
    return;
  }
  std::ranges::fill(record.inline_doorbells, spilled.size());
  spilled.insert(spilled.end(), gates.begin(), gates.end());
}

}  // namespace

ListImage lay_out_lists(const Recording& recording, std::span<const ListedTask> listed,
                        std::uint32_t workers) {
  const std::vector<Tasks> lists = deal_into_lists(recording, listed, workers);
  const Wiring wiring = wire_lists(recording, listed, lists);
  ListImage image;
  image.gates = wiring.gates;
  std::uint32_t end = 0;
  for (const Tasks& list : lists) {
    const RecordPlace first{end, units_of(listed[list[0]])};
    image.lists.push_back({first, static_cast<std::uint32_t>(image.loads.size())});
    for (std::size_t i = 0; i < list.size(); ++i) {
      const std::uint32_t task = list[i];
      const ListedTask& own = listed[task];
      const std::size_t start = image.records.size();
      end += units_of(own);
      Record record{};
      record.task = task;
      record.kernel = recording.tasks[task].kernel;
      record.live = own.live;
      record.next = i + 1 < list.size() ? RecordPlace{end, units_of(listed[list[i + 1]])} : first;
      for (StagedLoad load : own.loads) {
        load.continues_task = record.pages != 0;
        load.live = own.live;
        record.pages += pages_of(load);
        image.loads.push_back(load);
      }
      record.gate = wiring.waits[task].gate;
      record.producers = wiring.waits[task].producers;
      set_doorbells(record, wiring.doorbells[task], image.spilled_doorbells);

      image.records.resize(std::size_t{end} * kCopyBytes);
      std::memcpy(&image.records[start], &record, sizeof record);
      std::ranges::copy(own.arguments, image.records.data() + start + sizeof record);
    }
    image.loads.emplace_back();
  }
  return image;
}

}  // namespace tw::cuda::detail
