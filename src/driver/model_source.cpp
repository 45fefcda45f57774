#include "driver/model_source.h"

namespace tw {

ModelSource::ModelSource(const std::string& model, onnx::ExternalData data) {
  constexpr std::string_view kPrefix = "builtin:";
  if (model.starts_with(kPrefix)) {
    builtin_ = &find_builtin(model.substr(kPrefix.size()));
    inputs_ = builtin_->inputs();
  } else {
    inputs_ = file_.emplace(model, data).inputs();
  }
}

std::vector<graph::OutputSpec> ModelSource::outputs() const {
  return file_ ? file_->outputs() : builtin_->outputs();
}

graph::Graph ModelSource::import(const graph::InputTypes& input_types) const {
  return file_ ? file_->import(input_types) : builtin_->build(input_types.begin()->second.shape[0]);
}

NamedTensors ModelSource::take_matrices() {
  return file_ ? file_->take_matrices() : NamedTensors();
}

}  // namespace tw
