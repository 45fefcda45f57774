#pragma once

#include <span>

#include "import/onnx/attributes.h"

/// Operators that no graph holds, mostly since their data decides their shape. The importer folds
/// them where it can, and otherwise they run between the pieces of a model.
namespace tw::onnx {

/// An absent one is empty.
using HostOperands = std::span<const std::optional<Tensor>>;
using HostOperator = std::vector<Tensor> (*)(const Attributes& node, HostOperands in);

/// Null if there is none of that name.
HostOperator find_host_operator(const std::string& name);

std::vector<Tensor> non_max_suppression(const Attributes& node, HostOperands in);
std::vector<Tensor> roi_align(const Attributes& node, HostOperands in);

}  // namespace tw::onnx
