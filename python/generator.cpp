#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <tilewright/generator.h>

#include "bindings.h"
#include "driver/core/export_folder.h"
#include "generate/sampling_options.h"
#include "import/hub/checkpoint.h"
#include "io/gguf.h"

namespace tw::python {
namespace {

using Mask = nb::ndarray<const std::uint32_t, nb::ndim<1>, nb::c_contig>;

void load_generator(Generator* self, const std::filesystem::path& model, Target target, int threads,
                    std::optional<WeightPrecision> precision, std::int64_t cache_tokens,
                    bool profile, bool speculation, const std::filesystem::path& draft,
                    std::optional<int> tiles, std::optional<int> chips, int cache_bits) {
  const ReleasedGil gil;
  new (self) Generator(model, {target, threads, precision, cache_tokens, profile, speculation,
                               draft, tiles, chips, cache_bits});
}

/// `mask_for(reply)` gives the words of the mask, or None for all tokens.
void set_mask(GenerateOptions& options, const nb::callable& mask_for) {
  // Copies of the options come and go on threads that do not hold the GIL.
  const std::shared_ptr<nb::callable> shared(new nb::callable(mask_for), [](nb::callable* own) {
    const nb::gil_scoped_acquire gil;
    delete own;
  });
  options.allowed_tokens = [shared](std::span<const std::int64_t> reply,
                                    std::span<std::uint32_t> mask) {
    const nb::gil_scoped_acquire gil;
    try {
      const nb::object given = (*shared)(Tokens(reply.begin(), reply.end()));
      if (given.is_none()) return;
      const auto words = nb::cast<Mask>(given);
      std::copy_n(words.data(), std::min(words.size(), mask.size()), mask.begin());
    } catch (nb::python_error& error) {
      if (error.matches(PyExc_Exception)) throw;
      error.restore();  // Ctrl-C is for whoever runs the step, and is no fault of the request.
      throw Cancelled("the run was cancelled");
    }
  };
}

nb::object exception_of(const Update& update) {
  if (!update.error) return nb::none();
  try {
    std::rethrow_exception(update.error);
  } catch (const nb::python_error& error) {
    return nb::borrow(error.value());
  } catch (const Error& error) {
    return nb::module_::import_("tilewright._native").attr("Error")(to_text(error.what()));
  } catch (const std::bad_alloc&) {
    return nb::handle(PyExc_MemoryError)();
  } catch (const std::exception& error) {
    return nb::handle(PyExc_RuntimeError)(to_text(error.what()));
  }
}

Generation generate(Generator& generator, const std::vector<Tokens>& prompts,
                    const GenerateOptions& options) {
  return interruptible(
      [&](const auto& should_stop) { return generator.generate(prompts, options, should_stop); });
}

Stream stream(Generator& generator, const Tokens& prompt, const GenerateOptions& options) {
  return interruptible(
      [&](const auto& should_stop) { return generator.stream(prompt, options, should_stop); });
}

Update next(Stream& stream) {
  return interruptible([&](const auto& should_stop) { return stream.next(should_stop); });
}

std::vector<Update> step(Generator& generator) {
  return interruptible([&](const auto& should_stop) { return generator.step(should_stop); });
}

nb::object logits(Generator& generator, const Tokens& tokens) {
  OutputArray found =
      interruptible([&](const auto& should_stop) { return generator.logits(tokens, should_stop); });
  return to_numpy(found);
}

void bind_options(nb::module_& module) {
  auto options = nb::class_<GenerateOptions>(module, "GenerateOptions");
  options.def(nb::init())
      .def_rw("max_new_tokens", &GenerateOptions::max_new_tokens)
      .def_rw("ignore_eos", &GenerateOptions::ignore_eos)
      .def_rw("seed", &GenerateOptions::seed)
      .def_rw("stop_tokens", &GenerateOptions::stop_tokens)
      .def_rw("logit_bias", &GenerateOptions::logit_bias)
      .def_rw("logprobs", &GenerateOptions::logprobs)
      .def_rw("prompt_logprobs", &GenerateOptions::prompt_logprobs)
      .def("set_mask", set_mask, "mask_for"_a);
  nb::dict described;
  for (const generate::SamplingOption& option : generate::sampling_options()) {
    const std::string name(option.name);
    std::visit([&](auto field) { options.def_rw(name.c_str(), field); }, option.field);
    const bool is_integer =
        std::holds_alternative<generate::SamplingOption::Field<std::int64_t>>(option.field);
    described[name.c_str()] = nb::make_tuple(is_integer, option.help);
  }
  module.attr("sampling_options") = described;
}

/// Such as "Usage(waiting_seconds=0.0, ...)", from the properties in the order of their binding.
nb::str describe(nb::handle self) {
  nb::list parts;
  for (const nb::handle item : self.type().attr("__dict__").attr("items")()) {
    if (nb::hasattr(item[1], "fget"))
      parts.append(nb::str("{}={!r}").format(item[0], self.attr(item[0])));
  }
  return nb::str("{}({})").format(self.type().attr("__name__"), nb::str(", ").attr("join")(parts));
}

template <class Result>
nb::class_<Result> bind_result(nb::module_& module, const char* name) {
  return nb::class_<Result>(module, name).def("__repr__", describe);
}

void bind_results(nb::module_& module) {
  bind_result<TokenLogprobs>(module, "TokenLogprobs")
      .def_ro("logprob", &TokenLogprobs::logprob)
      .def_ro("top", &TokenLogprobs::top);
  bind_result<Usage>(module, "Usage")
      .def_ro("waiting_seconds", &Usage::waiting_seconds)
      .def_ro("prompt_seconds", &Usage::prompt_seconds)
      .def_ro("decoding_seconds", &Usage::decoding_seconds)
      .def_ro("reused_tokens", &Usage::reused_tokens)
      .def_ro("recomputed_tokens", &Usage::recomputed_tokens)
      .def_ro("drafted_tokens", &Usage::drafted_tokens)
      .def_ro("accepted_tokens", &Usage::accepted_tokens);
  bind_result<Update>(module, "Update")
      .def_ro("request", &Update::request)
      .def_ro("tokens", &Update::tokens)
      .def_ro("logprobs", &Update::logprobs)
      .def_ro("prompt_logprobs", &Update::prompt_logprobs)
      .def_prop_ro("finish",
                   [](const Update& update) -> std::optional<std::string_view> {
                     constexpr std::array kNames{"stop", "length", "error"};
                     if (!update.finish) return {};
                     return kNames[static_cast<int>(*update.finish)];
                   })
      .def_prop_ro("error", exception_of)
      .def_ro("usage", &Update::usage);
  bind_result<Generation>(module, "Generation")
      .def_ro("tokens", &Generation::tokens)
      .def_ro("prefill_seconds", &Generation::prefill_seconds)
      .def_ro("seconds_per_step", &Generation::seconds_per_step)
      .def_ro("seconds_per_pass", &Generation::seconds_per_pass)
      .def_ro("reused_tokens", &Generation::reused_tokens)
      .def_ro("usage", &Generation::usage)
      .def_ro("logprobs", &Generation::logprobs)
      .def_ro("prompt_logprobs", &Generation::prompt_logprobs);
}

}  // namespace

void bind_generator(nb::module_& module) {
  nb::enum_<WeightPrecision>(module, "WeightPrecision")
      .value("f32", WeightPrecision::kF32)
      .value("f16", WeightPrecision::kF16)
      .value("fp8", WeightPrecision::kFp8)
      .value("bf16", WeightPrecision::kBF16)
      .value("int8", WeightPrecision::kInt8)
      .value("int4", WeightPrecision::kInt4);
  module.def("check_decoder_config", hub::check_decoder_config, "folder"_a);
  module.def("choose_export", driver::choose_export, "files"_a);
  module.def("is_gguf", is_gguf, "path"_a);
  module.def(
      "gguf_metadata",
      [](const std::filesystem::path& path) {
        return Gguf(path).metadata().dump(-1, ' ', false, Json::error_handler_t::replace);
      },
      "path"_a);
  bind_options(module);
  bind_results(module);
  nb::class_<Stream>(module, "Stream").def("next", next).def("so_far", &Stream::so_far);
  const nb::call_guard<ReleasedGil> without_gil;
  nb::class_<Generator>(module, "Generator")
      .def("__init__", load_generator, "model"_a, "target"_a, "threads"_a, "precision"_a.none(),
           "cache_tokens"_a, "profile"_a, "speculation"_a, "draft"_a, "tiles"_a.none(),
           "chips"_a.none(), "cache_bits"_a)
      .def("vocabulary", &Generator::vocabulary)
      .def("context", &Generator::context)
      .def("stop_tokens", &Generator::stop_tokens)
      .def("generate", generate, "prompts"_a, "options"_a)
      .def("stream", stream, "prompt"_a, "options"_a)
      .def("logits", logits, "tokens"_a)
      .def("add", &Generator::add, "prompt"_a, "options"_a, without_gil)
      .def("step", step)
      .def("cancel", &Generator::cancel, "request"_a, without_gil)
      .def("unfinished", &Generator::unfinished, without_gil)
      .def("write_report", &Generator::write_report, "path"_a, without_gil)
      .def("write_trace", &Generator::write_trace, "path"_a, without_gil);
}

}  // namespace tw::python
