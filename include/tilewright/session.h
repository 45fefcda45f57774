#pragma once

#include <tilewright/dtype.h>
#include <tilewright/error.h>
#include <tilewright/model_info.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace tw {

enum class Target : std::uint8_t {
  kIpu21,  // The simulated chip.
  kCpu,    // This machine's cores.
  kCuda,   // The current CUDA device.
};

struct SessionOptions {
  Target target = Target::kIpu21;
  /// Host threads. Zero is one for each physical core. Results do not depend on it.
  int threads = 0;
  /// How many sets of input shapes stay compiled. Zero is 4 on ipu21, and otherwise 32.
  int cached_shapes = 0;
  /// Whether to time every task on cpu or cuda, which a report or a trace needs there.
  bool profile = false;

  /// On ipu21 kF32, kF16 or kF8, and by default the model's own. On cpu kF32, the default, kBF16 or
  /// kI8. On cuda kF16, the default, kBF16, kI8 or kI4.
  std::optional<DType> precision = {};

  // These three steer the compiler of ipu21.
  /// On each chip, from 16 to 1,472, the default.
  std::optional<int> tiles = {};
  /// How long to search, from 0 to 1,000. The default is 4.
  std::optional<int> effort = {};
  /// A folder of samples to choose FP8 scales from. The default is the inputs that cause a compile.
  std::filesystem::path calibration = {};

  /// On cpu: do no work for the tokens that the mask hides, and give zeros for them.
  bool skip_padding = false;
  /// On ipu21: over how many chips in a line to cut the model, from 1, the default, to 8.
  std::optional<int> chips = {};
};

/// An input or an output as the model declares it. It may lack a shape, and an output a type.
struct TensorInfo {
  struct Dimension {
    std::int64_t size = 0;
    std::string symbol;  // If not empty, each run decides the size.
  };
  std::string name;
  std::optional<DType> dtype;
  std::optional<std::vector<Dimension>> shape;
};

namespace detail {

template <class T>
constexpr DType dtype_for() {
  constexpr bool kSigned = std::is_integral_v<T> && std::is_signed_v<T>;
  if constexpr (std::is_same_v<T, float>) {
    return DType::kF32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kF64;
  } else if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8,
                  "no tensor has elements of this type; float16 goes as bytes");
    using enum DType;
    return sizeof(T) == 1   ? (kSigned ? kI8 : kU8)
           : sizeof(T) == 2 ? (kSigned ? kI16 : kU16)
           : sizeof(T) == 4 ? (kSigned ? kI32 : kU32)
                            : (kSigned ? kI64 : kU64);
  }
}

}  // namespace detail

/// Dense row-major data that the caller owns. It is not read after `run` returns.
struct InputView {
  InputView(std::string input, DType type, std::span<const std::byte> data,
            std::vector<std::int64_t> extents)
      : name(std::move(input)), dtype(type), shape(std::move(extents)), bytes(data) {}

  /// `values` is a vector, an array or a span.
  template <class Values>
  InputView(std::string input, const Values& values, std::vector<std::int64_t> extents)
      : InputView(std::move(input),
                  detail::dtype_for<std::remove_cvref_t<decltype(*std::data(values))>>(),
                  std::as_bytes(std::span(values)), std::move(extents)) {}

  std::string name;
  DType dtype;
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;
};

/// A dense row-major result, which is the caller's to keep or change. Later runs leave it alone,
/// and it may outlive its session. Copies share their bytes.
struct OutputArray {
  /// Throws Error unless T is the type of the elements.
  template <class T>
  std::span<T> values() const {
    if (detail::dtype_for<std::remove_const_t<T>>() != dtype)
      throw Error("output '" + name + "' has elements of another type");
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  std::string name;
  DType dtype = DType::kF32;
  std::vector<std::int64_t> shape;
  std::span<std::byte> bytes;
  std::shared_ptr<void> owner;  // Keeps `bytes` alive.
};

/// Ends a run whose `should_stop` gave true.
class Cancelled : public Error {
 public:
  using Error::Error;
};

/// A model that is loaded once and run many times. Any thread may call it, and calls take turns.
/// Whatever it refuses is an Error, after which it is still usable.
class Session {
 public:
  /// `model` is an ONNX file, "builtin:NAME", or for ipu21 a .twp package.
  explicit Session(const std::filesystem::path& model, const SessionOptions& options = {});
  /// What an ONNX file without external data, or a package, would hold. It is not read afterwards.
  explicit Session(std::span<const std::byte> model, const SessionOptions& options = {});
  /// A session that was moved from can only be assigned to or destroyed.
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// Those that a run needs. It also takes any input that has a default.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& inputs_with_defaults() const;
  const std::vector<TensorInfo>& outputs() const;
  const ModelInfo& model_info() const;

  /// Gives every output, in the order of `outputs`. The first run at a shape compiles for it.
  /// `should_stop` is asked often, on the calling thread. What it throws ends the run too.
  std::vector<OutputArray> run(const std::vector<InputView>& inputs,
                               const std::function<bool()>& should_stop = {});

  // These describe the last run, and refuse if there was none or it did not finish.

  /// Modelled cycles, on ipu21.
  std::int64_t cycles() const;
  /// What patches, bases and barriers cost on ipu21: the JSON of `tilewright audit`.
  std::string audit() const;
  /// A self-contained HTML page.
  void write_report(const std::filesystem::path& path) const;
  /// JSON that Perfetto opens.
  void write_trace(const std::filesystem::path& path) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tw
