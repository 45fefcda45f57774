#include <tilewright/generator.h>

#include "bindings.h"

namespace tw::python {
namespace {

void load_generator(Generator* self, const std::filesystem::path& model, Target target, int threads,
                    std::optional<WeightPrecision> precision, std::int64_t cache_tokens,
                    bool profile) {
  const ReleasedGil gil;
  new (self) Generator(model, {target, threads, precision, cache_tokens, profile});
}

Generation generate(Generator& generator, const std::vector<Tokens>& prompts,
                    std::int64_t max_new_tokens, bool ignore_eos, std::optional<double> temperature,
                    std::optional<std::int64_t> top_k, std::optional<double> top_p,
                    std::uint64_t seed) {
  return interruptible([&](const auto& should_stop) {
    return generator.generate(
        prompts, {max_new_tokens, ignore_eos, temperature, top_k, top_p, seed}, should_stop);
  });
}

nb::object logits(Generator& generator, const Tokens& tokens) {
  OutputArray found =
      interruptible([&](const auto& should_stop) { return generator.logits(tokens, should_stop); });
  return to_numpy(found);
}

}  // namespace

void bind_generator(nb::module_& module) {
  nb::enum_<WeightPrecision>(module, "WeightPrecision")
      .value("f32", WeightPrecision::kF32)
      .value("f16", WeightPrecision::kF16)
      .value("bf16", WeightPrecision::kBF16)
      .value("int8", WeightPrecision::kInt8)
      .value("int4", WeightPrecision::kInt4);
  nb::class_<Generation>(module, "Generation")
      .def_ro("tokens", &Generation::tokens)
      .def_ro("prefill_seconds", &Generation::prefill_seconds)
      .def_ro("seconds_per_step", &Generation::seconds_per_step)
      .def_ro("reused_tokens", &Generation::reused_tokens);
  const nb::call_guard<ReleasedGil> without_gil;
  nb::class_<Generator>(module, "Generator")
      .def("__init__", load_generator, "model"_a, "target"_a, "threads"_a, "precision"_a.none(),
           "cache_tokens"_a, "profile"_a)
      .def("vocabulary", &Generator::vocabulary)
      .def("context", &Generator::context)
      .def("stop_tokens", &Generator::stop_tokens)
      .def("generate", generate, "prompts"_a, "max_new_tokens"_a, "ignore_eos"_a,
           "temperature"_a.none(), "top_k"_a.none(), "top_p"_a.none(), "seed"_a)
      .def("logits", logits, "tokens"_a)
      .def("write_report", &Generator::write_report, "path"_a, without_gil)
      .def("write_trace", &Generator::write_trace, "path"_a, without_gil);
}

}  // namespace tw::python
