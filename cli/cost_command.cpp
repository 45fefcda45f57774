#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

#include "commands.h"
#include "console.h"
#include "support/error.h"
#include "targets/ipu21/target/cost.h"

namespace tw::cli {
namespace {

using ipu::Cycles;
using ipu::Price;
using namespace ipu::cycles;

/// The flags, as the formulas take them.
struct Query {
  const CostFlags& flags;
  Count rows = flags.rows;
  Count width = flags.columns;
  Count n = rows * width;

  Count required(const std::optional<Count>& value, const char* flag) const {
    require(value.has_value(), "kernel {} needs {}", flags.kernel, flag);
    return *value;
  }
  Count inner() const { return required(flags.inner, "--inner"); }
  Count partials() const { return required(flags.partials, "--partials"); }
  Region region() const {
    return flags.executable_weights ? Region::kExecutable : Region::kInterleaved;
  }
  Price gemm_in(Arithmetic arithmetic) const {
    return gemm(arithmetic, rows, inner(), width, region());
  }
};

using Formula = std::function<Price(const Query&)>;

/// Where `f32` is empty it is assumed from `f16`, unless the kernel has no such form at all.
struct Formulas {
  Formula f16;
  Formula fp8 = {};
  Formula f32 = {};
  bool has_f32 = true;
};

Formula of_rows(Price (*formula)(Count, Count)) {
  return [=](const Query& q) { return formula(q.rows, q.width); };
}

Formula of_count(Price (*formula)(Count), Count bytes_each = 1) {
  return [=](const Query& q) { return formula(q.n * bytes_each); };
}

Formulas of_bytes(Price (*formula)(Count)) {
  return {of_count(formula, 2), of_count(formula, 1), of_count(formula, 4)};
}
Formulas of_words(Cycles (*formula)(Count)) {
  const Formula any_type = [=](const Query& q) {
    return Price{formula(q.n), q.n > 2 * kLongestMeasuredPatchList};
  };
  return {any_type, any_type, any_type};
}

Formulas merging(KeyBlock block) {
  return {[=](const Query& q) { return merge(q.rows, q.width, block, true); },
          {},
          [=](const Query& q) { return merge(q.rows, q.width, block, false); }};
}

const std::map<std::string, Formulas>& table() {
  static const std::map<std::string, Formulas> kTable{
      {"gemm",
       {[](const Query& q) { return q.gemm_in(Arithmetic::kF16); },
        [](const Query& q) { return q.gemm_in(Arithmetic::kFp8); },
        [](const Query& q) { return q.gemm_in(Arithmetic::kF32); }}},
      {"gemm_transposed",
       {.f16 =
            [](const Query& q) { return gemm_transposed(q.rows, q.inner(), q.width, q.region()); },
        .has_f32 = false}},
      {"add", {of_count(add)}},
      {"add_row", {of_rows(add_row)}},
      {"gelu", {of_count(gelu), of_rows(gelu_to_fp8)}},
      {"bias_gelu",
       {[](const Query& q) { return bias_gelu(q.rows, q.width, !q.flags.unaligned); },
        of_rows(bias_gelu_to_fp8)}},
      {"layernorm", {of_rows(layer_norm), of_rows(layer_norm_to_fp8)}},
      {"add_layernorm", {of_rows(add_layer_norm)}},
      {"moments", {of_rows(moments)}},
      {"apply_moments",
       {[](const Query& q) { return apply_moments(q.rows, q.width, q.partials()); }}},
      {"sum", {[](const Query& q) { return sum(q.n, q.partials()); }}},
      {"softmax",
       {of_rows(softmax),
        [](const Query& q) {
          return softmax(q.rows, q.width) + softmax_fp8_extra(q.rows, q.width);
        }}},
      {"softmax_rows", {of_rows(softmax_by_rows)}},
      {"softmax_segmented", {of_rows(softmax_segmented)}},
      {"merge_first", merging(KeyBlock::kFirst)},
      {"merge_later", merging(KeyBlock::kLater)},
      {"merge_last", merging(KeyBlock::kLast)},
      {"cast",
       {of_count(cast_to_f16),
        [](const Query& q) { return cast_to_fp8(q.n, !q.flags.same_element); },
        {},
        false}},
      {"cast_panels",
       {{},
        [](const Query& q) { return cast_to_fp8_panels(q.rows, q.width, !q.flags.same_element); },
        {},
        false}},
      {"copy", of_bytes(copy)},
      {"zero", of_bytes(zero)},
      {"pack", {of_rows(pack)}},
      {"unpack", {of_rows(unpack)}},
      {"patch_supervisor", of_words(patch_by_supervisor)},
      {"patch_workers", of_words(patch_by_workers)},
  };
  return kTable;
}

Price price(const CostFlags& flags) {
  for (const Count size :
       {flags.rows, flags.columns, flags.inner.value_or(1), flags.partials.value_or(1)}) {
    require(size >= 1 && size <= ipu::kIpu21.tile_bytes,
            "a size of {} is not from 1 to {}, the bytes of a tile", size, ipu::kIpu21.tile_bytes);
  }
  const Formulas& formulas = table().at(flags.kernel);
  const Formula& listed = flags.dtype == "f16"   ? formulas.f16
                          : flags.dtype == "fp8" ? formulas.fp8
                                                 : formulas.f32;
  if (listed) return listed({flags});
  require(flags.dtype == "f32" && formulas.has_f32, "kernel {} has no {} form", flags.kernel,
          flags.dtype);
  return ipu::in_type(formulas.f16({flags}), DType::kF32);
}

}  // namespace

std::vector<std::string> cost_kernels() {
  std::vector<std::string> names;
  for (const auto& [name, formulas] : table()) names.push_back(name);
  return names;
}

void cost(const CostFlags& flags) {
  const auto [cycles, assumed] = price(flags);
  const Report report{
      fmt::format("{} modelled cycles{}\n", with_commas(cycles),
                  assumed ? " (assumed: no shape near this one has been measured)" : ""),
      {{"cycles", cycles}, {"cycles_are", "modelled"}, {"assumed", assumed}}};
  report.print(flags.json);
}

}  // namespace tw::cli
