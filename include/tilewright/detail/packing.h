#pragma once

#include <tilewright/access.h>
#include <tilewright/task_options.h>

#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <memory>
#include <string_view>
#include <tuple>
#include <utility>

/// Turns a typed call into words for `args[]`, and back. Not for use outside the library.
///
/// The words are the tensors' pointers, then their extents and the scalars, then the kernel object.
namespace tw::detail {

using Word = std::uint64_t;
inline constexpr std::size_t kMostWords = 512;
inline constexpr std::size_t kLargestInlineKernel = 128;  // Bytes.

using Invoke = void (*)(const Word* args, Block block);

struct KernelType {
  Invoke invoke;
  void (*destroy)(const Word* args);  // Null if the words own nothing.
  std::uint32_t words;                // Even, so that they are copied in pairs.
  bool (*prefetch)(const Word* args, PrefetchStep step) = nullptr;
};

struct TaskRequest {
  std::string_view name;
  const KernelType* kernel = nullptr;
  const Word* args = nullptr;
  std::span<const Access> accesses = {};
  std::span<const TaskId> after = {};
  std::size_t blocks = 1;
};

template <class T>
inline constexpr std::size_t kBytesFor = sizeof(T);  // NOLINT(bugprone-sizeof-expression)
template <class T>
inline constexpr std::size_t kWordsFor = std::is_empty_v<T> ? 0
                                                            : (kBytesFor<T> - 1) / sizeof(Word) + 1;

template <class T>
void store(const T& value, Word* to) {
  if constexpr (kWordsFor < T >> 0) {
    to[kWordsFor<T> - 1] = 0;
    std::memcpy(to, std::addressof(value), kBytesFor<T>);
  }
}

template <class T>
T load(const Word* from) {
  std::array<std::byte, kBytesFor<T>> bytes{};
  if constexpr (kWordsFor < T >> 0) std::memcpy(bytes.data(), from, bytes.size());
  return std::bit_cast<T>(bytes);
}

struct Shape {
  std::size_t pointers = 0;
  std::size_t values = 0;
  bool passed = true;  // To the kernel.
};

/// How one argument travels. This is the case of a scalar.
template <class T>
struct Codec {
  static_assert(
      std::is_trivially_copyable_v<T>,
      "a scalar argument must be trivially copyable; capture anything else in the kernel");
  static constexpr Shape kShape{.values = kWordsFor<T>};
  static void put(const T& value, Word*, Word* values, TaskRequest&) { store(value, values); }
  static T get(const Word*, const Word* values, Block) { return load<T>(values); }
};

template <class T, std::size_t kExtent, bool kWrites>
struct Codec<Operand<std::span<T, kExtent>, kWrites>> {
  static constexpr Shape kShape{.pointers = 1, .values = 1};
  static void put(const Operand<std::span<T, kExtent>, kWrites>& operand, Word* pointer,
                  Word* values, TaskRequest&) {
    store(operand.view.data(), pointer);
    values[0] = operand.view.size();
  }
  static auto get(const Word* pointer, const Word* values, Block) {
    return std::span<T, kExtent>(load<T*>(pointer), values[0]);
  }
};

template <class T, bool kWrites>
struct Codec<Operand<View2D<T>, kWrites>> {
  static constexpr Shape kShape{.pointers = 1, .values = 3};
  static void put(const Operand<View2D<T>, kWrites>& operand, Word* pointer, Word* values,
                  TaskRequest&) {
    store(operand.view.data, pointer);
    values[0] = operand.view.rows;
    values[1] = operand.view.columns;
    values[2] = operand.view.stride;
  }
  static View2D<T> get(const Word* pointer, const Word* values, Block) {
    return {load<T*>(pointer), values[0], values[1], values[2]};
  }
};

template <>
struct Codec<Blocks> {
  static constexpr Shape kShape{};
  static void put(Blocks blocks, Word*, Word*, TaskRequest& request) {
    request.blocks = blocks.count;
  }
  static Block get(const Word*, const Word*, Block block) { return block; }
};

template <class Ids>
struct Codec<After<Ids>> {
  static constexpr Shape kShape{.passed = false};
  static void put(const After<Ids>& after, Word*, Word*, TaskRequest& request) {
    request.after = after.tasks;
  }
};

/// Where each argument's words lie.
template <class... Args>
struct Layout {
  static constexpr std::size_t kPointers = (Codec<Args>::kShape.pointers + ... + 0);
  static constexpr std::size_t kWords = (Codec<Args>::kShape.values + ... + kPointers);
  static constexpr std::size_t kPassed = (std::size_t{Codec<Args>::kShape.passed} + ... + 0);
  static_assert(kPassed + 1 >= sizeof...(Args), "give all the tasks to one tw::after");
  static_assert((std::is_same_v<Args, Blocks> + ... + 0) <= 1, "a task takes one tw::blocks");

  std::array<std::size_t, sizeof...(Args)> pointer{};
  std::array<std::size_t, sizeof...(Args)> values{};
  std::array<std::size_t, kPassed> argument_for_parameter{};
  std::array<std::size_t, kPointers> argument_for_tensor{};

  constexpr Layout() {
    Shape next{.values = kPointers};
    std::size_t argument = 0;
    std::size_t parameter = 0;
    for (const Shape& shape : std::array<Shape, sizeof...(Args)>{Codec<Args>::kShape...}) {
      pointer[argument] = std::exchange(next.pointers, next.pointers + shape.pointers);
      values[argument] = std::exchange(next.values, next.values + shape.values);
      if (shape.passed) argument_for_parameter[parameter++] = argument;
      if (shape.pointers > 0) argument_for_tensor[pointer[argument]] = argument;
      ++argument;
    }
  }
};

template <class Kernel, class... Args>
class Call {
 public:
  /// Hands `submit` the request for one task, and returns its result.
  template <class Submit, class Given>
  static TaskId pack(const Submit& submit, std::string_view name, Given&& kernel,
                     const Args&... args) {
    std::array<Word, kType.words> words;
    if constexpr (kWords < kType.words) words.back() = 0;
    const auto accesses =
        accesses_of(std::tie(args...), std::make_index_sequence<Places::kPointers>());
    TaskRequest request{name, &kType, words.data(), accesses};
    [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      (put<kIndex>(args, words.data(), request), ...);
    }
    (std::index_sequence_for<Args...>());

    if constexpr (kInline) {
      store<Kernel>(kernel, words.data() + Places::kWords);
      return submit(request);
    } else {
      auto owned = std::make_unique<Kernel>(std::forward<Given>(kernel));
      store(owned.get(), words.data() + Places::kWords);
      const TaskId task = submit(request);
      static_cast<void>(owned.release());  // NOLINT(bugprone-unused-return-value): the task's now.
      return task;
    }
  }

 private:
  using Places = Layout<Args...>;
  static constexpr Places kPlaces{};

  template <std::size_t kIndex, class Arg>
  static void put(const Arg& arg, Word* words, TaskRequest& request) {
    constexpr std::size_t kPointer = kPlaces.pointer[kIndex];
    constexpr std::size_t kValues = kPlaces.values[kIndex];
    Codec<Arg>::put(arg, words + kPointer, words + kValues, request);
  }

  template <std::size_t... kTensor>
  static std::array<Access, sizeof...(kTensor)> accesses_of(
      [[maybe_unused]] const std::tuple<const Args&...>& args, std::index_sequence<kTensor...>) {
    return {access_of(std::get<kPlaces.argument_for_tensor[kTensor]>(args))...};
  }

  template <std::size_t kParameter>
  static auto get(const Word* args, Block block) {
    constexpr std::size_t kIndex = kPlaces.argument_for_parameter[kParameter];
    constexpr std::size_t kPointer = kPlaces.pointer[kIndex];
    constexpr std::size_t kValues = kPlaces.values[kIndex];
    using Arg = std::tuple_element_t<kIndex, std::tuple<Args...>>;
    return Codec<Arg>::get(args + kPointer, args + kValues, block);
  }

  template <class Object, std::size_t... kParameter>
  static constexpr bool accepts(std::index_sequence<kParameter...>) {
    return std::is_invocable_v<Object&, decltype(get<kParameter>(nullptr, {}))...>;
  }
  using Parameters = std::make_index_sequence<Places::kPassed>;

  /// A small kernel with no state to change travels in the words; any other lives on the heap.
  static constexpr bool kInline = std::is_trivially_copyable_v<Kernel> &&
                                  sizeof(Kernel) <= kLargestInlineKernel &&
                                  accepts<const Kernel>(Parameters());

  static void invoke(const Word* args, Block block) {
    static_assert(accepts<Kernel>(Parameters()),
                  "the kernel cannot be called with these arguments; tw::in gives a const view");
    [&]<std::size_t... kParameter>(std::index_sequence<kParameter...>) {
      if constexpr (kInline) {
        std::invoke(load<Kernel>(args + Places::kWords), get<kParameter>(args, block)...);
      } else {
        std::invoke(*load<Kernel*>(args + Places::kWords), get<kParameter>(args, block)...);
      }
    }
    (Parameters());
  }
  static void destroy(const Word* args) {
    if constexpr (!kInline) delete load<Kernel*>(args + Places::kWords);
  }

  static constexpr bool kPrefetches = requires(const Kernel& kernel) {
    { kernel.prefetch(PrefetchStep{}) } -> std::same_as<bool>;
  };
  static bool prefetch(const Word* args, PrefetchStep step) noexcept {
    if constexpr (!kPrefetches) {
      return false;
    } else if constexpr (kInline) {
      return load<Kernel>(args + Places::kWords).prefetch(step);
    } else {
      return std::as_const(*load<Kernel*>(args + Places::kWords)).prefetch(step);
    }
  }

  static constexpr std::uint32_t kWords = Places::kWords + (kInline ? kWordsFor<Kernel> : 1);
  static constexpr KernelType kType{invoke, kInline ? nullptr : destroy, kWords + kWords % 2,
                                    kPrefetches ? prefetch : nullptr};
  static_assert(kType.words <= kMostWords, "a task's arguments may take at most 4,096 bytes");
};

}  // namespace tw::detail
