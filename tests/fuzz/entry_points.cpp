// What libFuzzer calls. `--reader=NAME` chooses the reader; libFuzzer ignores flags with two
// dashes.

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <span>

#include "mutators.h"
#include "readers.h"
#include "support/error.h"
#include "support/parallel.h"

namespace tw::fuzz {
namespace {

struct Reader {
  std::string_view flag;
  void (*read)(const std::filesystem::path&);
  void (*mutate)(std::string&, Rng&);
};

constexpr std::array<Reader, 9> kReaders{{
    {"--reader=onnx", try_model, mutate_model},
    {"--reader=npy", try_arrays, mutate_bytes},
    {"--reader=npz", try_arrays, mutate_bytes},
    {"--reader=gguf", try_gguf, mutate_bytes},
    {"--reader=package", try_package, mutate_package},
    {"--reader=problem", try_problem, mutate_json},
    {"--reader=rows", try_rows, mutate_json},
    {"--reader=plan", try_plan, mutate_json},
    {"--reader=swimlane", try_swimlane, mutate_json},
}};

const Reader* chosen = nullptr;

/// The readers take paths, so each input goes through a file.
class InputFile {
 public:
  InputFile() {
    std::filesystem::create_directory(folder_);
    std::ofstream(folder_ / "weights.bin") << std::string(4096, '\0');  // For external data.
  }
  ~InputFile() { std::filesystem::remove_all(folder_); }

  std::filesystem::path holding(const std::uint8_t* data, std::size_t size) const {
    std::filesystem::path path = folder_ / "input";
    std::filesystem::remove(path);  // Truncating would make the file system flush it.
    std::ofstream(path).write(reinterpret_cast<const char*>(data),
                              static_cast<std::streamsize>(size));
    return path;
  }

 private:
  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / fmt::format("tilewright-fuzz-{}", getpid());
};

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const char* argument : std::span(*argv, *argc)) {
    const auto* found = std::ranges::find(kReaders, std::string_view(argument), &Reader::flag);
    if (found != kReaders.end()) chosen = found;
  }
  require(chosen != nullptr, "name a reader, as in {}", kReaders[0].flag);
  set_thread_count(1);
  // Below libFuzzer's own limit, so that only memory that require_memory misses is a finding.
  constexpr rlimit kResident{rlim_t{1536} << 20, rlim_t{1536} << 20};
  setrlimit(RLIMIT_RSS, &kResident);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const InputFile file;
  try {
    chosen->read(file.holding(data, size));
  } catch (const Error&) {
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  Rng rng(seed);
  std::string bytes(reinterpret_cast<const char*>(data), size);
  try {
    rng.integer(0, 7) == 0 ? mutate_bytes(bytes, rng) : chosen->mutate(bytes, rng);
  } catch (const Error&) {  // It has no structure left to keep.
    mutate_bytes(bytes, rng);
  }
  return bytes.copy(reinterpret_cast<char*>(data), room);
}

}  // namespace tw::fuzz
