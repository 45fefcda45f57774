#include "targets/cuda/run/gpu.h"

#include <algorithm>
#include <cstdlib>

#include "targets/cuda/kernels/resident.h"

namespace tw::gpu {
namespace {

using cuda::check;

/// Far past any task, even under a sanitizer or on a GPU that other processes share.
constexpr std::chrono::seconds kTimeout{30};
constexpr std::size_t kOutboxBytes = 4 << 20;

cudaDeviceProp properties_of_device() {
  cuda::require_device();
  int device = 0;
  cudaDeviceProp properties{};
  check(cudaGetDevice(&device), "finding the current device");
  check(cudaGetDeviceProperties(&properties, device), "reading the device's properties");
  return properties;
}

/// For measuring what it gains.
bool stages_ahead() {
  const char* setting = std::getenv("TILEWRIGHT_STAGES_AHEAD");
  return setting == nullptr || setting != std::string_view("0");
}

void append_launch(Swimlane& all, Swimlane launch) {
  const std::uint64_t first = all.records.size();
  std::int64_t start = 0;
  for (const SwimlaneRecord& record : all.records) start = std::max(start, record.finished);
  const auto renumber = [&](TaskId& task) { task = TaskId{first + index_of(task)}; };
  for (SwimlaneRecord& record : launch.records) {
    renumber(record.task);
    std::ranges::for_each(record.producers, renumber);
    for (std::int64_t* time : {&record.submitted, &record.dispatched, &record.received,
                               &record.released, &record.started, &record.finished})
      *time += start;
    all.records.push_back(std::move(record));
  }
  all.cores = launch.cores;
}

}  // namespace

bool has_device() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

Gpu::Gpu(bool profiles) : profiles_(profiles) {
  const cudaDeviceProp properties = properties_of_device();
  name_ = properties.name;
  card_ = {properties.multiProcessorCount,
           static_cast<std::int64_t>(properties.sharedMemPerMultiprocessor)};
  stream_ = cuda::detail::create_stream();
  outbox_ = cuda::detail::allocate_mapped<std::byte>(kOutboxBytes);
}

cuda::ListRuntimeBase& Gpu::runtime(Int scratch_bytes) {
  const cuda::ListOptions options{.shared_bytes = static_cast<std::size_t>(scratch_bytes),
                                  .page_bytes = kPageBytes,
                                  .stages_ahead = stages_ahead(),
                                  .timeout = kTimeout,
                                  .stream = stream_.get()};
  return runtimes_.try_emplace(scratch_bytes, resident_kernel(), options).first->second;
}

bool Gpu::is_hung() const {
  return std::ranges::any_of(runtimes_, [](const auto& entry) { return entry.second.is_hung(); });
}

std::shared_ptr<const Bytes> Gpu::workspace(std::int64_t bytes) {
  const std::int64_t held = workspace_ ? static_cast<std::int64_t>(workspace_->size()) : 0;
  // By a half at least, so that the old ones add up to a few times the last.
  if (!workspace_ || held < bytes)
    workspace_ = std::make_shared<const Bytes>(std::max(bytes, held + held / 2));
  return workspace_;
}

/// CUDA may read a copy's source at any time until the stream gets there. So the bytes wait in
/// pinned memory of our own, from which the copy is also quicker.
void Gpu::upload(void* to, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (outbox_used_ == kOutboxBytes) await_stream("copying to the GPU");
    const auto part = bytes.first(std::min(bytes.size(), kOutboxBytes - outbox_used_));
    std::byte* const waiting = &outbox_[outbox_used_];
    std::ranges::copy(part, waiting);
    check(cudaMemcpyAsync(to, waiting, part.size(), cudaMemcpyHostToDevice, stream_.get()),
          "copying to the GPU");
    outbox_used_ += part.size();
    to = static_cast<std::byte*>(to) + part.size();
    bytes = bytes.subspan(part.size());
  }
}

void Gpu::download(std::span<std::byte> to, const void* from) {
  if (to.empty()) return;
  check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDeviceToHost, stream_.get()),
        "copying from the GPU");
  await_stream("copying from the GPU");
}

void Gpu::await_stream(std::string_view doing) {
  check(cudaStreamSynchronize(stream_.get()), doing);
  outbox_used_ = 0;
}

void Gpu::copy(void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_.get()),
        "copying within the GPU");
}

std::int64_t Gpu::spare_bytes() const {
  std::size_t spare = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&spare, &total), "asking for the GPU's free memory");
  return static_cast<std::int64_t>(spare);
}

void Gpu::wipe(const Bytes& bytes) {
  if (bytes.size() != 0)
    check(cudaMemsetAsync(bytes.data(), 0, bytes.size(), stream_.get()), "clearing memory");
}

void Gpu::run(Int scratch_bytes, const cuda::ListGraph& graph, cuda::RunOptions options) {
  options.times_tasks = profiles_;
  const std::pair launched{&runtime(scratch_bytes), graph};
  launched.first->run(graph, options);
  if (profiles_ && std::ranges::count(timed_, launched) == 0) timed_.push_back(launched);
}

std::function<Swimlane()> Gpu::take_swimlane() {
  return [timed = std::exchange(timed_, {})] {
    Swimlane all{.cores = 1, .records = {}};
    for (const auto& [runtime, graph] : timed) append_launch(all, runtime->swimlane(graph));
    return all;
  };
}

double Gpu::copy_bandwidth() {
  constexpr std::size_t kBytes = 128 << 20;  // Both together are several times any L2.
  constexpr int kCopies = 16;
  const Bytes from(kBytes);
  const Bytes to(kBytes);
  wipe(from);
  std::chrono::duration<double> time{};
  for (const int copies : {1, kCopies}) {  // The first only warms up.
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < copies; ++i) copy(to.data(), from.data(), kBytes);
    await_stream("measuring the bandwidth");
    time = std::chrono::steady_clock::now() - start;
  }
  return 2.0 * kBytes * kCopies / time.count();
}

}  // namespace tw::gpu
