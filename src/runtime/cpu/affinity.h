#pragma once

#include <thread>

/// Which cores the runtime's threads may use: as a rule those of the thread that makes it.
///
/// With OMP_PROC_BIND or OMP_PLACES, OpenMP binds a program's first thread to one place as it
/// loads, and a new thread inherits that. It is meant for one thread of a team, so a thread that is
/// bound to just one place stands for all of them here.
namespace tw::runtime {

/// Their number, or fewer if the process has a CPU quota.
int usable_cores();
/// The same, with the hardware threads of one core counted once.
int usable_physical_cores();

/// Lets a thread use all of them: one that this thread has just started, or this one itself.
void allow_usable_cores(std::thread::native_handle_type thread);

}  // namespace tw::runtime
