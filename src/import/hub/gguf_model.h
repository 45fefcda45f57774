#pragma once

#include "import/hub/checkpoint.h"

namespace tw::hub {

/// A decoder as llama.cpp's converter writes it. Throws Error, naming the key or the tensor, if the
/// file asks for anything that is not supported.
Checkpoint read_gguf_checkpoint(const std::filesystem::path& path);

}  // namespace tw::hub
