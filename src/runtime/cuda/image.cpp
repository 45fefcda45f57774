#include "runtime/cuda/image.h"

#include <tilewright/cuda/detail/protocol.h>
#include <tilewright/runtime_error.h>

#include <algorithm>
#include <limits>

namespace tw::cuda::detail {
namespace {

struct Place {
  std::uint32_t strand;
  std::uint32_t position;  // Rises along a strand.
};

std::vector<Place> place_tasks(const std::vector<Strand>& strands, std::size_t tasks) {
  std::vector<Place> places(tasks);
  std::uint32_t next_position = strands.size();
  for (std::uint32_t strand = 0; strand < strands.size(); ++strand) {
    for (const std::uint32_t task : strands[strand]) {
      places[task] = {strand, task == strands[strand].front() ? strand : next_position++};
    }
  }
  return places;
}

/// For each position, the positions whose gates it rings. A strand that has heard from a task has
/// heard from all before it in that task's strand.
std::vector<std::vector<std::uint32_t>> find_doorbells(const Recording& recording,
                                                       const std::vector<Strand>& strands,
                                                       const std::vector<Place>& places) {
  struct Heard {
    std::uint32_t listener = kNoPosition;  // The strand that this entry is valid for.
    std::uint32_t position = 0;
  };
  std::vector<Heard> heard(strands.size());
  std::vector<std::vector<std::uint32_t>> consumers(places.size());
  for (std::uint32_t strand = 0; strand < strands.size(); ++strand) {
    for (const std::uint32_t task : strands[strand]) {
      const std::vector<std::uint32_t>& producers = recording.tasks[task].producers;
      for (auto producer = producers.rbegin(); producer != producers.rend(); ++producer) {
        const Place from = places[*producer];
        Heard& latest = heard[from.strand];
        if (from.strand == strand) continue;
        if (latest.listener == strand && latest.position >= from.position) continue;
        latest = {strand, from.position};
        consumers[from.position].push_back(places[task].position);
      }
    }
  }
  return consumers;
}

void write_consumers(Image& image, std::uint32_t position,
                     const std::vector<std::uint32_t>& consumers) {
  if (image.spilled_consumers.size() + consumers.size() > std::numeric_limits<int>::max()) {
    throw RuntimeError("a graph has over 2^31 dependencies: record it as several graphs");
  }
  TaskHeader& header = image.headers[position];
  header.consumers = consumers.size();
  header.first_spilled = image.spilled_consumers.size();
  for (const std::uint32_t consumer : consumers) ++image.headers[consumer].producers;
  if (consumers.size() <= kInlineConsumers) {
    std::copy(consumers.begin(), consumers.end(), header.inline_consumers);
  } else {
    image.spilled_consumers.insert(image.spilled_consumers.end(), consumers.begin(),
                                   consumers.end());
  }
}

void link_strand(Image& image, const Strand& strand, const std::vector<Place>& places) {
  for (std::size_t i = strand.size() - 1; i > 0; --i) {
    const std::uint32_t position = places[strand[i]].position;
    const TaskHeader& next = image.headers[position];
    TaskHeader& header = image.headers[places[strand[i - 1]].position];
    header.next = position;
    header.remaining = next.remaining + 1;
    header.gated_ahead = next.gated_ahead << 1 | (next.producers != 0 ? 1 : 0);
  }
}

}  // namespace

Image lay_out(const Recording& recording, const std::vector<Strand>& strands) {
  const std::size_t tasks = recording.tasks.size();
  const std::size_t stride = recording.argument_bytes;
  const std::vector<Place> places = place_tasks(strands, tasks);
  const auto consumers = find_doorbells(recording, strands, places);

  Image image;
  image.strands = strands.size();
  image.headers.resize(tasks);
  image.arguments.resize(tasks * stride);
  image.task_at.resize(tasks);
  for (std::uint32_t task = 0; task < tasks; ++task) {
    const std::uint32_t position = places[task].position;
    image.task_at[position] = task;
    image.headers[position].kernel = recording.tasks[task].kernel;
    std::copy_n(recording.arguments.data() + task * stride, stride,
                image.arguments.data() + position * stride);
    write_consumers(image, position, consumers[position]);
  }
  for (const Strand& strand : strands) link_strand(image, strand, places);
  for (const TaskHeader& header : image.headers) {
    image.gates.push_back(armed_gate(header.producers));
    if (header.producers != 0) image.ready_queue.push_back(kNoPosition);
  }
  return image;
}

}  // namespace tw::cuda::detail
