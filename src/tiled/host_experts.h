#pragma once

#include "tiled/program.h"

/// The slots of a mixture of experts, for the host executor.
namespace tw::tiled {

/// The result of GroupRows.
Tensor group_on_host(const Tensor& shares, std::int64_t slots);
/// Throws Error if a table of slots is none, as when a task that should wait for it does not.
void require_slots(const Tensor& groups, std::int64_t experts, std::int64_t rows);
/// That of MixExperts, before its epilogue.
Tensor mix_on_host(const MixExperts& op, const Tensor& results, const Tensor& groups,
                   const Tensor& shares);

}  // namespace tw::tiled
