#pragma once

#include "passes/rewriter.h"

namespace tw::passes {

/// A machine whose transfers are fixed cannot fetch by indices that arrive with the inputs, but a
/// core can pick from the rows that it holds. This spells any gather as such picks, along the last
/// axis of rows that are short enough. What it adds to `indices` checks them and makes them
/// positive.
ValueId gather_within_rows(Builder& b, const graph::Gather& op, ValueId data, ValueId indices,
                           const Shape& result);

}  // namespace tw::passes
