#include "targets/ipu21/calibrate/products.h"

#include <algorithm>
#include <optional>

#include "kernels/kernels.h"
#include "reference/interpreter.h"
#include "support/parallel.h"
#include "targets/ipu21/mid/mid.h"

namespace tw::ipu::calibrate {
namespace {

using reference::Site;

kernels::Output row_of(Tensor& x, std::int64_t row) {
  const std::int64_t bytes = x.shape().back() * size_of(x.dtype());
  return {&x.mutable_span<std::byte>()[row * bytes], bytes};
}

class ProductFinder {
 public:
  ProductFinder(const mid::OperatorNames& names, const graph::Folder& evaluate,
                const Multiply& multiply)
      : names_(names), evaluate_(evaluate), multiply_(multiply) {}

  Tensor operator()(const Site& site, std::span<const Tensor> operands) const {
    const auto* attention = site.node.as<graph::Attention>();
    const auto* conv = site.node.as<graph::Conv>();
    const bool convolves = conv != nullptr && mid::fills_fp8_panels(*conv, operands[1].shape());
    if ((!attention && !convolves && !site.node.as<graph::MatMul>()) ||
        mid::has_wide_operands(site.graph, site.node))
      return evaluate_(site.node.op, operands);
    std::vector<Tensor> in;
    for (const Tensor& x : operands) in.push_back(is_float(x.dtype()) ? x.cast(DType::kF32) : x);
    const Tensor result =
        attention ? attend(site, *attention, in) : multiply(site, "", in[0], in[1]);
    return operands[0].dtype() == DType::kF64 ? result.cast(DType::kF64) : result;
  }

 private:
  static std::int64_t weights_of(const Site& site) {
    const std::vector<graph::ValueId>& inputs = site.graph.inputs;
    const auto first = site.repeat ? inputs.begin() + site.repeat->carried + site.repeat->invariants
                                   : inputs.end();
    std::int64_t count = 0;
    for (const graph::ValueId id : site.node.inputs) {
      if (site.graph.is_constant(id) || std::count(first, inputs.end(), id) > 0)
        count += site.graph.type(id).count();
    }
    return count;
  }

  Tensor multiply(const Site& site, const char* part, const Tensor& left,
                  const Tensor& right) const {
    const bool is_attention = site.node.as<graph::Attention>() != nullptr;
    return multiply_({names_.at(&site.node) + part, site.iteration,
                      site.repeat ? site.repeat->count : 1,
                      is_attention ? graph::MatMul{} : site.node.op, left, right,
                      is_attention ? 0 : weights_of(site)});
  }

  /// The device multiplies by weights whose largest is 1, and divides by their sum afterwards.
  Tensor attend(const Site& site, const graph::Attention& op, const std::vector<Tensor>& in) const {
    using enum graph::Attention::Operand;
    Tensor x = multiply(site, mid::kScoresSuffix, in[kQuery], in[kKey]);
    if (in.size() > kKeep)
      x = evaluate_(graph::Pointwise{Function::kWhere}, {{in[kKeep], x, Tensor()}});
    std::optional<Tensor> mask;
    if (in.size() > kMask)
      mask = read_strided(in[kMask], broadcast_to(in[kMask].shape(), x.shape()));
    Shape column = x.shape();
    column.back() = 1;
    Tensor sums({DType::kF32, column});
    parallel_for(sums.count(), [&](std::int64_t row) {
      const kernels::Output values = row_of(x, row);
      kernels::softmax({DType::kF32, 1, x.shape().back()}, {values.data, values.pitch},
                       mask ? kernels::Input{row_of(*mask, row).data} : kernels::Input(), op.scale,
                       op.guarded ? BadRows::kZeros : BadRows::kNaN, values, row_of(sums, row));
    });
    // A row that is all hidden has zeros, and a sum of zero.
    for (float& sum : sums.mutable_span<float>()) sum = sum == 0 ? 0 : 1 / sum;
    return evaluate_(graph::Pointwise{Function::kMul},
                     {{multiply(site, mid::kValuesSuffix, x, in[kValue]), sums}});
  }

  const mid::OperatorNames& names_;
  const graph::Folder& evaluate_;
  const Multiply& multiply_;
};

}  // namespace

std::vector<Tensor> run_with_products(const graph::Graph& graph, const mid::OperatorNames& names,
                                      std::span<const Tensor> inputs, const graph::Folder& evaluate,
                                      const Multiply& multiply) {
  std::vector<Tensor> outputs =
      reference::run_with(graph, inputs, ProductFinder(names, evaluate, multiply));
  for (Tensor& output : outputs) output = output.cast(DType::kF32);
  return outputs;
}

}  // namespace tw::ipu::calibrate
