#include <tilewright/generator.h>

#include "api/public_calls.h"
#include "api/turnstile.h"
#include "bindings.h"
#include "encode/text_encoder.h"
#include "io/safetensors.h"
#include "support/file_ledger.h"
#include "support/parallel.h"

namespace tw::python {
namespace {

using encode::TextEncoder;

/// A TextEncoder that any thread may call.
class SharedEncoder {
 public:
  SharedEncoder(const std::filesystem::path& folder, hub::Encoding encoding, int threads,
                std::optional<DType> precision, bool profile) {
    api::Turnstile::watch_for_forks();
    driver::Options options;
    options.threads = threads;
    options.precision = precision;
    options.profile = profile;
    const FileLedger::Open open(&files_);
    auto loaded = api::with_public_errors(
        [&] { return std::make_unique<TextEncoder>(folder, encoding, options); });
    architecture_ = loaded->architecture();
    turnstile_ = std::make_unique<api::Turnstile>(std::move(loaded));
  }

  const hub::EncoderArchitecture& architecture() const { return architecture_; }

  nb::object run(Tokens tokens, Tokens types, Tokens lengths) {
    encode::Pack pack{std::move(tokens), std::move(types), std::move(lengths)};
    OutputArray rows = interruptible([&](const std::function<bool()>& should_stop) {
      return api::with_public_errors([&] {
        const driver::Poll poll = api::poll_for(should_stop);
        const api::Turnstile::Turn turn(*turnstile_, poll);
        const ThreadLimit alone(1);  // Its own threads do all the work.
        return api::to_array("rows", turn.get<TextEncoder>().run(std::move(pack), poll));
      });
    });
    return to_numpy(rows);
  }

  void write_trace(const std::filesystem::path& path) {
    const api::Turnstile::Turn turn(*turnstile_, {});
    const FileLedger::Open open(&files_);
    turn.get<TextEncoder>().write_trace(path);
  }

 private:
  FileLedger files_;
  hub::EncoderArchitecture architecture_;
  std::unique_ptr<api::Turnstile> turnstile_;
};

nb::object read_weight(const std::filesystem::path& folder, const std::string& name) {
  const Tensor weight = Safetensors(folder, "").tensor(name);
  OutputArray array = api::to_array(
      name, weight.part(0, weight.count()).cast(DType::kF32).reshaped(weight.shape()));
  return to_numpy(array);
}

}  // namespace

void bind_encoder(nb::module_& module) {
  module.def("check_encoder_config", hub::check_encoder_config, "folder"_a);
  module.def("read_weight", read_weight, "folder"_a, "name"_a);
  nb::enum_<hub::Encoding>(module, "Encoding")
      .value("tokens", hub::Encoding::kTokens)
      .value("first_token", hub::Encoding::kFirstToken)
      .value("labels", hub::Encoding::kLabels);
  const nb::call_guard<ReleasedGil> without_gil;
  nb::class_<SharedEncoder>(module, "Encoder")
      .def(nb::init<const std::filesystem::path&, hub::Encoding, int, std::optional<DType>, bool>(),
           "folder"_a, "encoding"_a, "threads"_a, "precision"_a.none(), "profile"_a, without_gil)
      .def("context", [](const SharedEncoder& self) { return self.architecture().context(); })
      .def("token_types", [](const SharedEncoder& self) { return self.architecture().token_types; })
      .def("run", &SharedEncoder::run, "tokens"_a, "types"_a, "lengths"_a)
      .def("write_trace", &SharedEncoder::write_trace, "path"_a, without_gil);
}

}  // namespace tw::python
