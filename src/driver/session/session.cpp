#include <tilewright/runtime_error.h>
#include <tilewright/session.h>

#include <algorithm>
#include <exception>

#include "driver/session/turnstile.h"
#include "driver/tensor_files.h"
#include "support/error.h"
#include "support/file_ledger.h"
#include "support/parallel.h"

namespace tw {
namespace {

using driver::Backend;
using driver::Turnstile;

/// Carries a stop through the layers, which would reword an Error or try another way after one.
struct Stop {
  std::exception_ptr reason;
};

/// The task runtime has its own type of refusal, which a session's caller need not know.
template <class Work>
decltype(auto) with_public_errors(const Work& work) {
  try {
    return work();
  } catch (const Stop& stop) {
    std::rethrow_exception(stop.reason);
  } catch (const RuntimeError& error) {
    throw Error(error.what());
  }
}

driver::Poll poll_for(const std::function<bool()>& should_stop) {
  if (!should_stop) return {};
  return [&should_stop] {
    try {
      if (should_stop()) throw Cancelled("the run was cancelled");
    } catch (...) {
      throw Stop{std::current_exception()};
    }
  };
}

std::vector<TensorInfo> to_infos(const std::vector<graph::OutputSpec>& specs) {
  std::vector<TensorInfo> infos;
  for (const graph::OutputSpec& spec : specs) {
    TensorInfo& info = infos.emplace_back(TensorInfo{spec.name, spec.dtype, {}});
    if (!spec.dimensions) continue;
    info.shape.emplace();
    for (const auto& [size, symbol] : *spec.dimensions) info.shape->push_back({size, symbol});
  }
  return infos;
}

std::vector<TensorInfo> to_infos(const std::vector<graph::InputSpec>& specs) {
  std::vector<graph::OutputSpec> declared;
  declared.reserve(specs.size());
  for (const auto& [name, dtype, dimensions, has_default] : specs) {
    if (!has_default) declared.push_back({name, dtype, dimensions});
  }
  return to_infos(declared);
}

Tensor to_tensor(const InputView& view) {
  require(is_model_type(view.dtype), "no model takes this element type");
  return {{view.dtype, view.shape},
          std::string(reinterpret_cast<const char*>(view.bytes.data()), view.bytes.size())};
}

NamedTensors to_tensors(const std::vector<InputView>& views) {
  NamedTensors tensors;
  for (const InputView& view : views) {
    Tensor tensor = in_context([&] { return fmt::format("input '{}'", view.name); },
                               [&] { return to_tensor(view); });
    require(tensors.emplace(view.name, std::move(tensor)).second, "input '{}' is given twice",
            view.name);
  }
  return tensors;
}

OutputArray to_array(const std::string& name, const Tensor& tensor) {
  auto owner = std::make_shared<Tensor>(tensor);
  const std::span<std::byte> bytes = owner->mutable_span<std::byte>();
  return {name, tensor.dtype(), tensor.shape(), bytes, std::move(owner)};
}

}  // namespace

struct Session::State {
  State(std::unique_ptr<FileLedger> ledger, std::unique_ptr<Backend> backend, int thread_count)
      : files(std::move(ledger)),
        threads(thread_count),
        specs(backend->inputs()),
        inputs(to_infos(specs)),
        outputs(to_infos(backend->outputs())),
        turnstile(std::move(backend)) {}

  static std::unique_ptr<State> load(const driver::ModelFile& model, const SessionOptions& given) {
    const driver::Options options = validated({given}, model);
    Turnstile::watch_for_forks();
    const ThreadLimit limit(options.threads);
    auto files = std::make_unique<FileLedger>();
    const FileLedger::Open open(files.get());
    auto backend = with_public_errors([&] { return load_backend(model, options); });
    return std::make_unique<State>(std::move(files), std::move(backend), options.threads);
  }

  template <class Question, class... Args>
  auto of_last_run(Question question, const Args&... args) {
    const Turnstile::Turn turn(turnstile, {});
    require(last_run_finished, "there is no run to describe: none was made, or the last failed");
    const ThreadLimit limit(threads);
    const FileLedger::Open open(files.get());
    return with_public_errors([&] { return (turn.backend().*question)(args...); });
  }

  const std::unique_ptr<FileLedger> files;
  const int threads;
  const std::vector<graph::InputSpec> specs;
  const std::vector<TensorInfo> inputs;
  const std::vector<TensorInfo> outputs;
  Turnstile turnstile;
  bool last_run_finished = false;  // Only for the thread whose turn it is.
};

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : state_(State::load({model.string()}, options)) {}

Session::Session(std::span<const std::byte> model, const SessionOptions& options)
    : state_(
          State::load({"model in memory",
                       std::string_view(reinterpret_cast<const char*>(model.data()), model.size())},
                      options)) {}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<TensorInfo>& Session::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Session::outputs() const { return state_->outputs; }

std::vector<OutputArray> Session::run(const std::vector<InputView>& inputs,
                                      const std::function<bool()>& should_stop) {
  return with_public_errors([&] {
    const driver::Poll poll = poll_for(should_stop);
    const Turnstile::Turn turn(state_->turnstile, poll);
    const ThreadLimit limit(state_->threads);
    const FileLedger::Open open(state_->files.get());
    state_->last_run_finished = false;
    const NamedTensors results =
        turn.backend().run(conform(state_->specs, to_tensors(inputs)), {.poll = poll});
    std::vector<OutputArray> arrays;
    arrays.reserve(state_->outputs.size());
    for (const TensorInfo& output : state_->outputs)
      arrays.push_back(to_array(output.name, results.at(output.name)));
    state_->last_run_finished = true;
    return arrays;
  });
}

std::int64_t Session::cycles() const { return state_->of_last_run(&Backend::cycles); }
std::string Session::audit() const { return state_->of_last_run(&Backend::audit); }

void Session::write_report(const std::filesystem::path& path) const {
  state_->of_last_run(&Backend::write_report, path, std::nullopt);
}

void Session::write_trace(const std::filesystem::path& path) const {
  state_->of_last_run(&Backend::write_trace, path);
}

}  // namespace tw
