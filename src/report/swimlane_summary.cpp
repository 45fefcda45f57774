#include "report/swimlane_summary.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <vector>

namespace tw::trace {
namespace {

using Record = SwimlaneRecord;

Distribution distribution_of(std::vector<std::int64_t> samples) {
  if (samples.empty()) return {};
  std::ranges::sort(samples);
  const std::int64_t count = std::ssize(samples);
  const auto percentile = [&](std::int64_t percent) {
    return samples[(count * percent + 99) / 100 - 1];
  };
  return {count, std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(count),
          percentile(50), percentile(99)};
}

const Record* later_to_finish(const Record* a, const Record* b) {
  return a == nullptr || (b != nullptr && b->finished >= a->finished) ? b : a;
}

/// What each record waited for last, or null. It is always one that started earlier, so that no
/// file can make the path a loop.
std::vector<const Record*> predecessors(const std::vector<Record>& records) {
  std::vector<const Record*> order;
  std::map<TaskId, const std::vector<TaskId>*> producers;
  for (const Record& record : records) {
    order.push_back(&record);
    if (!record.producers.empty()) producers[record.task] = &record.producers;
  }
  std::ranges::sort(order, {}, [](const Record* record) {
    return std::tuple(record->started, record->finished, record->task, record->block);
  });

  std::map<TaskId, const Record*> last_block;
  std::map<TaskId, const Record*> last_producer;
  std::map<std::uint32_t, const Record*> last_on_core;
  std::vector<const Record*> before(records.size());
  for (const Record* record : order) {
    const auto known = last_producer.try_emplace(record->task, nullptr);
    const Record*& producer = known.first->second;
    if (known.second && producers.contains(record->task)) {
      for (const TaskId task : *producers[record->task])
        producer = later_to_finish(producer, last_block[task]);
    }
    before[record - records.data()] = later_to_finish(last_on_core[record->core], producer);
    last_on_core[record->core] = record;
    last_block[record->task] = later_to_finish(last_block[record->task], record);
  }
  return before;
}

CriticalPath critical_path(const std::vector<Record>& records) {
  if (records.empty()) return {};
  const std::vector<const Record*> before = predecessors(records);
  const Record* record = &*std::ranges::max_element(records, {}, &Record::finished);
  const std::int64_t origin = std::ranges::min_element(records, {}, &Record::submitted)->submitted;

  CriticalPath path;
  // Time only runs backwards here, so clocks that disagree a little cannot count it twice.
  std::int64_t time = record->finished;
  const auto charge = [&time](std::int64_t& part, std::int64_t from) {
    part += time - std::min(time, from);
    time = std::min(time, from);
  };
  while (record != nullptr) {
    const Record* previous = before[record - records.data()];
    const std::int64_t free_from = previous != nullptr ? previous->finished : origin;
    ++path.blocks;
    CriticalPath::Link& link = path.links.emplace_back(
        CriticalPath::Link{static_cast<std::size_t>(record - records.data()), 0});
    charge(link.kernel, record->started);
    path.kernel += link.kernel;
    charge(path.setup, std::max(free_from, record->gated ? record->released : record->dispatched));
    charge(path.waiting, free_from);
    record = previous;
  }
  std::ranges::reverse(path.links);
  return path;
}

}  // namespace

std::int64_t setup_time(const SwimlaneRecord& record) {
  const std::int64_t from = record.gated ? record.released : record.received;
  return std::max<std::int64_t>(0, record.started - from);
}

SwimlaneSummary summarize(const Swimlane& swimlane) {
  std::vector<std::int64_t> ready;
  std::vector<std::int64_t> gated;
  std::vector<std::int64_t> gated_since_receipt;
  for (const Record& record : swimlane.records) {
    (record.gated ? gated : ready).push_back(setup_time(record));
    if (record.gated) gated_since_receipt.push_back(record.started - record.received);
  }
  return {std::ranges::count(swimlane.records, 0U, &Record::block),
          distribution_of(std::move(ready)), distribution_of(std::move(gated)),
          distribution_of(std::move(gated_since_receipt)), critical_path(swimlane.records)};
}

}  // namespace tw::trace
