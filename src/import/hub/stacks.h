#pragma once

#include "import/hub/layers.h"
#include "io/safetensors.h"

/// The experts' weights, as stacks [experts, outputs, inputs] that stay in their files.
namespace tw::hub {

/// Also reads a name with `#` for an expert's number, as the stack of all experts' tensors. It
/// refers to `reader`.
WeightReader with_stacks(const WeightReader& reader);

/// gpt-oss keeps a stack in MXFP4, as two tensors: its name with these endings.
inline constexpr const char* kMxfp4Codes = "_blocks";
inline constexpr const char* kMxfp4Scales = "_scales";
Tensor mxfp4_stack(const Safetensors& files, const std::string& name);

}  // namespace tw::hub
