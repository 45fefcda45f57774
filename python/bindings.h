#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tilewright/session.h>

#include "gil.h"

namespace tw::python {

namespace nb = nanobind;
using namespace nb::literals;

/// A file's text need not be UTF-8.
inline nb::object to_text(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

/// The array shares the output's bytes.
nb::object to_numpy(OutputArray& output);

/// Calls `work(should_stop)` without the GIL, and lets Ctrl-C end it.
template <class Work>
auto interruptible(const Work& work) {
  try {
    ReleasedGil gil;
    return work([&gil] { return gil.interrupted(); });
  } catch (const Cancelled&) {
    if (PyErr_Occurred() == nullptr) throw;
    throw nb::python_error();  // What the signal handler raised.
  }
}

void bind_encoder(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_sweep(nb::module_& module);

}  // namespace tw::python
