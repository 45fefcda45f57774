#pragma once

#include "tiled/frame.h"
#include "tiled/program.h"

namespace tw::cpu {

/// One task's part of an encoder's attention, sequence by sequence. Rows of padding get zeros.
void attend_in_pack(const tiled::Frame& frame, const tiled::PackedAttention& op,
                    const tiled::View& out, const tiled::StepRows& rows, bool in_pairs);

}  // namespace tw::cpu
