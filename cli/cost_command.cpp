#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

#include "commands.h"
#include "console.h"
#include "model_request.h"
#include "support/error.h"
#include "targets/ipu21/target/cost.h"
#include "targets/ipu21/target/kernel_shapes.h"

namespace tw::cli {
namespace {

using ipu::Basis;
using ipu::Cycles;
using ipu::Family;
using ipu::KernelShape;
using ipu::Price;
using ipu::Region;
using namespace ipu::cycles;

/// One of ipu-stack's formulas that is not a kernel of ours, or is only one way to run one.
struct OtherFormula {
  std::optional<Family> family;
  std::function<Price(const KernelShape&, Region)> price;
  bool has_f32 = false;
};

OtherFormula of_rows(Family family, Price (*formula)(Count, Count)) {
  return {family, [=](const KernelShape& s, Region) { return formula(s.rows, s.columns); }};
}

OtherFormula patching(Cycles (*formula)(Count)) {
  const auto price = [=](const KernelShape& s, Region) {
    const Count words = s.rows * s.columns;
    return Price{formula(words),
                 words > 2 * kLongestMeasuredPatchList ? Basis::kGuessed : Basis::kMeasured};
  };
  return {{}, price, true};
}

OtherFormula merging(KeyBlock block) {
  const auto price = [=](const KernelShape& s, Region) {
    return merge(s.rows, s.columns, block, s.dtype == DType::kF16);
  };
  return {Family::kSoftmax, price, true};
}

const std::map<std::string, OtherFormula>& other_formulas() {
  static const std::map<std::string, OtherFormula> kTable{
      {"gemm_transposed",
       {Family::kGemm,
        [](const KernelShape& s, Region weights) {
          return gemm_transposed(s.rows, s.inner, s.columns, weights);
        }}},
      {"softmax_rows", of_rows(Family::kSoftmax, softmax_by_rows)},
      {"softmax_segmented", of_rows(Family::kSoftmax, softmax_segmented)},
      {"merge_first", merging(KeyBlock::kFirst)},
      {"merge_later", merging(KeyBlock::kLater)},
      {"merge_last", merging(KeyBlock::kLast)},
      {"unpack", of_rows(Family::kCopy, unpack)},
      {"patch_supervisor", patching(patch_by_supervisor)},
      {"patch_workers", patching(patch_by_workers)},
  };
  return kTable;
}

KernelShape shape_of(const CostFlags& flags) {
  const DType dtype = flags.dtype == "f16"   ? DType::kF16
                      : flags.dtype == "fp8" ? DType::kF8
                                             : DType::kF32;
  KernelShape shape{flags.kernel, dtype, flags.rows, flags.columns, 1, flags.window};
  const std::string_view inner = !other_formulas().contains(flags.kernel)
                                     ? ipu::name_of_inner(flags.kernel)
                                 : flags.kernel == "gemm_transposed" ? "inner"
                                                                     : "";
  if (!inner.empty()) {
    const std::optional<Count>& given = inner == "inner" ? flags.inner : flags.partials;
    require(given.has_value(), "kernel {} needs --{}", flags.kernel, inner);
    shape.inner = *given;
  }
  ipu::check_sizes(shape);
  return shape;
}

Price price_of_formula(const OtherFormula& formula, const CostFlags& flags,
                       const ipu::Machine& machine) {
  const KernelShape shape = shape_of(flags);
  require(shape.dtype == DType::kF16 || !formula.family ||
              (shape.dtype == DType::kF32 && formula.has_f32),
          "kernel {} has no {} form", flags.kernel, flags.dtype);
  const Price price =
      formula.price(shape, flags.executable_weights ? Region::kExecutable : Region::kInterleaved);
  return {formula.family ? cycles_on(machine, *formula.family, price) : price.cycles, price.basis};
}

Price price_of_kernel(const CostFlags& flags, const ipu::Machine& machine) {
  ipu::KernelCall call = call_for(shape_of(flags));
  // The compiler pads and aligns its rows, so only ipu-stack's own formulas know of other ones.
  const bool is_ragged = flags.dtype == "f16" && (flags.unaligned || call.columns % 4 != 0);
  const Count n = Count{call.rows} * call.columns;
  if (is_ragged &&
      (flags.kernel == "add" || flags.kernel == "gelu" || flags.kernel == "bias_gelu")) {
    const Price price = flags.kernel == "add" ? add(n)
                        : flags.kernel == "gelu"
                            ? gelu(n)
                            : bias_gelu(call.rows, call.columns, !flags.unaligned);
    return {cycles_on(machine, Family::kPointwise, price), price.basis};
  }
  if (flags.executable_weights) call.operands[2].address = ipu::kRowsStart;
  if (flags.same_element)
    call.operands[0].address = call.operands[1].address = ipu::kInterleavedStart;
  return price(call, machine);
}

}  // namespace

std::vector<std::string> cost_kernels() {
  std::vector<std::string> names = ipu::kernel_names();
  for (const auto& [name, formula] : other_formulas()) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

void cost(const CostFlags& flags) {
  const ipu::Machine machine = read_machine(flags.machine).value_or(ipu::kIpu21);
  const auto other = other_formulas().find(flags.kernel);
  const auto [cycles, basis] = other != other_formulas().end()
                                   ? price_of_formula(other->second, flags, machine)
                                   : price_of_kernel(flags, machine);
  constexpr std::array kNames{"measured", "vendor", "guessed"};
  constexpr std::array kRemarks{
      "", " (assumed, by the vendor's formula: no shape near this one has been measured)",
      " (assumed, by a guess: no shape near this one has been measured)"};
  const auto index = static_cast<std::size_t>(basis);
  const Report report{
      fmt::format("{} modelled cycles{}{}\n", with_commas(cycles),
                  machine.is_hypothetical() ? " on a hypothetical machine" : "", kRemarks[index]),
      {{"cycles", cycles},
       {"cycles_are", "modelled"},
       {"assumed", basis != Basis::kMeasured},
       {"basis", kNames[index]},
       {"hypothetical", machine.is_hypothetical()}}};
  report.print(flags.json);
}

}  // namespace tw::cli
