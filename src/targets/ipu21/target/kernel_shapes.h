#pragma once

#include <optional>
#include <string>
#include <vector>

#include "targets/ipu21/target/kernel.h"

/// The kernels that users can name, in `tilewright cost` and in machine files.
namespace tw::ipu {

/// In alphabetical order.
std::vector<std::string> kernel_names();

/// What a kernel's `inner` is called, "inner" or "partials". Empty if it has none.
std::string_view name_of_inner(const std::string& kernel);

bool has_window(const std::string& kernel);

/// Throws Error for a size that no tile could hold.
void check_sizes(const KernelShape& shape);

/// The call that a shape stands for. Throws Error if there is no such kernel, type or size.
KernelCall call_for(const KernelShape& shape);

/// The factor by which the sizes of two calls differ at most. Nothing if they run different code.
std::optional<double> distance_between(const KernelCall& a, const KernelCall& b);

}  // namespace tw::ipu
