// What tilewright-sweep has to know before it starts any compile.

#include <set>

#include "bindings.h"
#include "driver/model_source.h"
#include "support/error.h"
#include "support/file_ledger.h"
#include "support/memory.h"

namespace tw::python {
namespace {

/// The files that make up a model, and the names of its symbolic dimensions.
nb::tuple inspect_model(const std::filesystem::path& name) {
  FileLedger ledger;
  const FileLedger::Open open(&ledger);
  const driver::ModelFile model{name.string()};
  require(!model.is_package(), "'{}' is compiled already; a sweep needs the model", model.name);
  const driver::ModelSource source(model, onnx::ExternalData::kLeaveInFile);
  std::set<std::string> symbols;
  for (const graph::InputSpec& input : source.inputs()) {
    if (!input.dimensions) continue;
    for (const auto& dimension : *input.dimensions) symbols.insert(dimension.symbol);
  }
  symbols.erase("");
  return nb::make_tuple(ledger.files_read(), std::vector(symbols.begin(), symbols.end()));
}

}  // namespace

void bind_sweep(nb::module_& module) {
  module.def("inspect_model", inspect_model);
  module.def("memory_limit", memory_limit);
}

}  // namespace tw::python
