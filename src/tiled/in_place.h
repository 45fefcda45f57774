#pragma once

#include "tiled/program.h"

namespace tw::tiled {

/// Makes each part of a concatenation where it belongs, and drops its copy, as far as all who use
/// the part can do with its new strides. The program has no tasks yet.
Program concatenate_in_place(Program program);

}  // namespace tw::tiled
