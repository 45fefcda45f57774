#include <tilewright/session.h>

#include <algorithm>

#include "api/public_calls.h"
#include "api/turnstile.h"
#include "driver/driver.h"
#include "driver/files/tensor_files.h"
#include "support/error.h"
#include "support/file_ledger.h"
#include "support/parallel.h"

namespace tw {
namespace {

using api::Turnstile;
using api::with_public_errors;
using driver::Backend;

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

std::vector<TensorInfo> to_infos(const std::vector<graph::InputSpec>& specs, bool with_defaults) {
  std::vector<graph::OutputSpec> declared;
  declared.reserve(specs.size());
  for (const auto& [name, dtype, dimensions, has_default] : specs) {
    if (has_default == with_defaults) declared.push_back({name, dtype, dimensions});
  }
  return to_infos(declared);
}

Tensor to_tensor(const InputView& view) {
  require(is_model_type(view.dtype), "no model takes this element type");
  return {{view.dtype, Shape(view.shape.begin(), view.shape.end())},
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

}  // namespace

struct Session::State {
  State(std::unique_ptr<FileLedger> ledger, std::unique_ptr<Backend> backend, int thread_count)
      : files(std::move(ledger)),
        threads(thread_count),
        specs(backend->inputs()),
        inputs(to_infos(specs, false)),
        inputs_with_defaults(to_infos(specs, true)),
        outputs(to_infos(backend->outputs())),
        info(backend->info()),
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
    return with_public_errors([&] { return (turn.get<Backend>().*question)(args...); });
  }

  const std::unique_ptr<FileLedger> files;
  const int threads;
  const std::vector<graph::InputSpec> specs;
  const std::vector<TensorInfo> inputs;
  const std::vector<TensorInfo> inputs_with_defaults;
  const std::vector<TensorInfo> outputs;
  const ModelInfo info;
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
const std::vector<TensorInfo>& Session::inputs_with_defaults() const {
  return state_->inputs_with_defaults;
}
const ModelInfo& Session::model_info() const { return state_->info; }
const std::vector<TensorInfo>& Session::outputs() const { return state_->outputs; }

std::vector<OutputArray> Session::run(const std::vector<InputView>& inputs,
                                      const std::function<bool()>& should_stop) {
  return with_public_errors([&] {
    const driver::Poll poll = api::poll_for(should_stop);
    const Turnstile::Turn turn(state_->turnstile, poll);
    const ThreadLimit limit(state_->threads);
    const FileLedger::Open open(state_->files.get());
    state_->last_run_finished = false;
    const NamedTensors results =
        turn.get<Backend>().run(conform(state_->specs, to_tensors(inputs)), {.poll = poll});
    std::vector<OutputArray> arrays;
    arrays.reserve(state_->outputs.size());
    for (const TensorInfo& output : state_->outputs)
      arrays.push_back(api::to_array(output.name, results.at(output.name)));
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
