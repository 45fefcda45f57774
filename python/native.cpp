// tilewright._native: tw::Session and tw::Generator, nearly as they are. The Python beside it gives
// the public interface.

#include <nanobind/ndarray.h>

#include <atomic>

#include "bindings.h"
#include "outer/executor.h"

namespace tw::python {
namespace {

/// Keeps an array's memory in place. It is made and destroyed with the GIL.
class Borrowed {
 public:
  Borrowed() = default;
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() { PyBuffer_Release(&buffer_); }

  InputView view(std::string name, DType dtype, nb::handle array) {
    if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_C_CONTIGUOUS) != 0)
      throw nb::python_error();
    return {std::move(name),
            dtype,
            {static_cast<const std::byte*>(buffer_.buf), static_cast<std::size_t>(buffer_.len)},
            {buffer_.shape, buffer_.shape + buffer_.ndim}};
  }

 private:
  Py_buffer buffer_{};
};

nb::dlpack::dtype dlpack_type(DType dtype) {
  switch (dtype) {
    case DType::kF32: return nb::dtype<float>();
    case DType::kF16: return {static_cast<std::uint8_t>(nb::dlpack::dtype_code::Float), 16, 1};
    case DType::kF64: return nb::dtype<double>();
    case DType::kI64: return nb::dtype<std::int64_t>();
    case DType::kI32: return nb::dtype<std::int32_t>();
    case DType::kI8: return nb::dtype<std::int8_t>();
    case DType::kI16: return nb::dtype<std::int16_t>();
    case DType::kU16: return nb::dtype<std::uint16_t>();
    case DType::kU32: return nb::dtype<std::uint32_t>();
    case DType::kU64: return nb::dtype<std::uint64_t>();
    case DType::kBool: return nb::dtype<bool>();
    default: return nb::dtype<std::uint8_t>();
  }
}

/// NumPy has no bfloat16, and float32 holds each exactly.
void widen_bfloat16(OutputArray& output) {
  auto wide = std::make_shared<std::vector<std::uint32_t>>(output.bytes.size() / 2);
  const auto* halves = reinterpret_cast<const std::uint16_t*>(output.bytes.data());
  for (std::size_t i = 0; i < wide->size(); ++i) (*wide)[i] = std::uint32_t{halves[i]} << 16;
  output.dtype = DType::kF32;
  output.bytes = std::as_writable_bytes(std::span(*wide));
  output.owner = std::move(wide);
}

/// Any thread may set it to end a run, which reads it without the GIL.
struct StopFlag {
  std::atomic<bool> is_set = false;
};

nb::dict model_info(const Session& session) {
  const ModelInfo& info = session.model_info();
  nb::dict metadata;
  for (const auto& [key, value] : info.metadata) metadata[to_text(key)] = to_text(value);
  nb::dict all;
  all["producer_name"] = to_text(info.producer_name);
  all["domain"] = to_text(info.domain);
  all["description"] = to_text(info.description);
  all["version"] = info.version;
  all["graph_name"] = to_text(info.graph_name);
  all["graph_description"] = to_text(info.graph_description);
  all["custom_metadata_map"] = metadata;
  return all;
}

/// `feed` has a name, a DType and a C-contiguous array for each input.
nb::list run(Session& session, const nb::list& feed, const StopFlag* stop) {
  std::vector<Borrowed> borrowed(feed.size());
  std::vector<InputView> inputs;
  inputs.reserve(borrowed.size());
  for (std::size_t i = 0; i < borrowed.size(); ++i) {
    const auto entry = nb::cast<nb::tuple>(feed[i]);
    inputs.push_back(
        borrowed[i].view(nb::cast<std::string>(entry[0]), nb::cast<DType>(entry[1]), entry[2]));
  }
  std::vector<OutputArray> outputs = interruptible([&](const auto& should_stop) {
    return session.run(inputs, [&] { return (stop != nullptr && stop->is_set) || should_stop(); });
  });
  nb::list arrays;
  for (OutputArray& output : outputs) arrays.append(to_numpy(output));
  return arrays;
}

void bind_error(nb::module_& module) {
  PyObject* type = PyErr_NewExceptionWithDoc(
      "tilewright.Error", "A model, an input or a request that tilewright refuses.",
      PyExc_ValueError, nullptr);
  if (!type) throw nb::python_error();
  module.attr("Error") = nb::handle(type);
  const auto translate = [](const std::exception_ptr& thrown, void* python_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const nb::object message = to_text(error.what());
      if (message.is_valid()) PyErr_SetObject(static_cast<PyObject*>(python_type), message.ptr());
    }
  };
  nb::register_exception_translator(translate, type);
}

void bind_types(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("float32", DType::kF32)
      .value("float16", DType::kF16)
      .value("float64", DType::kF64)
      .value("int64", DType::kI64)
      .value("int32", DType::kI32)
      .value("int8", DType::kI8)
      .value("uint8", DType::kU8)
      .value("int16", DType::kI16)
      .value("uint16", DType::kU16)
      .value("uint32", DType::kU32)
      .value("uint64", DType::kU64)
      .value("bool", DType::kBool)
      .value("bfloat16", DType::kBF16)
      .value("fp8", DType::kF8)
      .value("int4", DType::kI4);
  nb::enum_<Target>(module, "Target")
      .value("ipu21", Target::kIpu21)
      .value("cpu", Target::kCpu)
      .value("cuda", Target::kCuda);
  nb::class_<TensorInfo::Dimension>(module, "Dimension")
      .def_ro("size", &TensorInfo::Dimension::size)
      .def_ro("symbol", &TensorInfo::Dimension::symbol);
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_ro("dtype", &TensorInfo::dtype)
      .def_ro("shape", &TensorInfo::shape);
}

/// `model` is bytes or a path.
void load(Session* self, nb::handle model, Target target, int threads, int cached_shapes,
          bool profile, std::optional<DType> precision, std::optional<int> tiles,
          std::optional<int> effort, const std::optional<std::filesystem::path>& calibration,
          bool skip_padding, std::optional<int> chips) {
  const SessionOptions options{target,       threads, cached_shapes, profile,
                               precision,    tiles,   effort,        calibration.value_or(""),
                               skip_padding, chips};
  const auto make = [&](const auto& source) {
    const ReleasedGil gil;
    new (self) Session(source, options);
  };
  if (!nb::isinstance<nb::bytes>(model)) return make(nb::cast<std::filesystem::path>(model));
  const auto bytes = nb::borrow<nb::bytes>(model);
  make(std::span(static_cast<const std::byte*>(bytes.data()), bytes.size()));
}

void bind_session(nb::module_& module) {
  // Whatever waits for its turn must do so without the GIL, which the running call may want.
  const nb::call_guard<ReleasedGil> without_gil;
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const StopFlag& flag) { return flag.is_set.load(); },
          [](StopFlag& flag, bool value) { flag.is_set = value; });
  module.def("seed_new_sessions", outer::seed_new_sessions, "seed"_a);
  nb::class_<Session>(module, "Session")
      .def("__init__", load, "model"_a, "target"_a, "threads"_a, "cached_shapes"_a, "profile"_a,
           "precision"_a.none(), "tiles"_a.none(), "effort"_a.none(), "calibration"_a.none(),
           "skip_padding"_a, "chips"_a.none())
      .def("inputs", &Session::inputs)
      .def("outputs", &Session::outputs)
      .def("inputs_with_defaults", &Session::inputs_with_defaults)
      .def("model_info", model_info)
      .def("run", run, "feed"_a, "stop"_a.none())
      .def("cycles", &Session::cycles, without_gil)
      .def("audit", &Session::audit, without_gil)
      .def("write_report", &Session::write_report, "path"_a, without_gil)
      .def("write_trace", &Session::write_trace, "path"_a, without_gil);
}

}  // namespace

nb::object to_numpy(OutputArray& output) {
  if (output.dtype == DType::kBF16) widen_bfloat16(output);
  using Owner = std::shared_ptr<void>;
  const nb::capsule owner(new Owner(std::move(output.owner)),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  const std::vector<std::size_t> shape(output.shape.begin(), output.shape.end());
  return nb::ndarray<nb::numpy>(output.bytes.data(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(output.dtype))
      .cast();
}

}  // namespace tw::python

NB_MODULE(_native, module) {
  // A daemon thread or a traceback may hold a session to the end, which is no fault to report.
  nanobind::set_leak_warnings(false);
  module.attr("version") = TILEWRIGHT_VERSION;
  tw::python::bind_error(module);
  tw::python::bind_types(module);
  tw::python::bind_session(module);
  tw::python::bind_generator(module);
  tw::python::bind_encoder(module);
  tw::python::bind_sweep(module);
}
