// What tilewright-sweep has to know before it starts any compile, and how it writes its files.

#include <nanobind/stl/pair.h>
#include <pthread.h>

#include <iostream>
#include <set>

#include "bindings.h"
#include "destinations.h"
#include "driver/core/model_source.h"
#include "runtime/cpu/affinity.h"
#include "support/error.h"
#include "support/file_batch.h"
#include "support/file_ledger.h"
#include "support/memory.h"
#include "support/parallel.h"

namespace tw::python {
namespace {

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// The files that make up a model, and the names of its symbolic dimensions, which need not be
/// UTF-8. Then whether it is a decoder.
nb::tuple inspect_model(const std::filesystem::path& name) {
  FileLedger ledger;
  const FileLedger::Open open(&ledger);
  const driver::ModelFile model{name.string()};
  require(!model.is_package(), "'{}' is compiled already; a sweep needs the model", model.name);
  if (model.is_checkpoint()) {
    if (!model.is_builtin()) model.checkpoint();  // It opens every file.
    nb::list names;
    names.append(nb::bytes("batch"));
    return nb::make_tuple(ledger.files_read(), names, true);
  }
  const driver::ModelSource source(model, onnx::ExternalData::kLeaveInFile);
  std::set<std::string> symbols;
  for (const graph::InputSpec& input : source.inputs()) {
    if (!input.dimensions) continue;
    for (const auto& dimension : *input.dimensions) symbols.insert(dimension.symbol);
  }
  symbols.erase("");
  nb::list names;
  for (const std::string& symbol : symbols) names.append(nb::bytes(symbol.data(), symbol.size()));
  return nb::make_tuple(ledger.files_read(), names, false);
}

/// Writes files by the rules of the tilewright command.
class ResultWriter {
 public:
  /// No result may replace one of `inputs`.
  explicit ResultWriter(const std::vector<std::filesystem::path>& inputs) {
    const FileLedger::Open open(&ledger_);
    for (const std::filesystem::path& input : inputs) FileLedger::note_read(input);
  }

  /// Refuses a clash before any work is done. Gives whether `result` is the standard output.
  bool announce(const std::filesystem::path& result) {
    const FileLedger::Open open(&ledger_);
    std::streambuf* const output = std::cout.rdbuf();
    cli::announce_results({result.native()});  // It redirects std::cout, which Python does not use.
    return std::cout.rdbuf(output) != output;
  }

  void write(const std::vector<std::pair<std::filesystem::path, nb::bytes>>& files) {
    const FileLedger::Open open(&ledger_);
    FileBatch batch;
    for (const auto& [path, content] : files) batch.add(path, {view_of(content)});
    batch.commit();
  }

 private:
  FileLedger ledger_;
};

}  // namespace

void bind_sweep(nb::module_& module) {
  module.def("inspect_model", inspect_model);
  module.def("default_thread_count", default_thread_count);
  module.def("leave_openmp_place", [] { runtime::allow_usable_cores(pthread_self()); });
  module.def("memory_limit", memory_limit);
  module.def("require_memory", [](std::int64_t size, const nb::bytes& purpose) {
    require_memory(size, view_of(purpose));
  });
  nb::class_<ResultWriter>(module, "ResultWriter")
      .def(nb::init<const std::vector<std::filesystem::path>&>())
      .def("announce", &ResultWriter::announce)
      .def("write", &ResultWriter::write);
}

}  // namespace tw::python
