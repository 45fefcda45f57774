#include "targets/ipu21/package/measured_costs.h"

#include <fmt/format.h>

#include <algorithm>

#include "targets/ipu21/target/cost.h"
#include "targets/ipu21/target/kernel_shapes.h"

namespace tw::ipu {
namespace {

/// Every call is compared with each of them.
constexpr std::size_t kMostMeasuredCosts = 256;
/// Within this factor of the formula, the cycles of one step on one tile fit in 32 bits.
constexpr Cycles kFarthestFromFormula = 20;

constexpr std::array<std::pair<std::string_view, DType>, 3> kCostTypes{
    {{"f32", DType::kF32}, {"f16", DType::kF16}, {"fp8", DType::kF8}}};

template <class Work>
void in_entry(std::size_t index, const Work& work) {
  in_context([&] { return fmt::format("entry {} of kernels", index + 1); }, work);
}

/// The keys that an entry for this kernel has.
std::vector<std::string> keys_for(const std::string& kernel) {
  std::vector<std::string> keys{"kernel", "dtype", "rows", "columns", "cycles"};
  if (!name_of_inner(kernel).empty()) keys.emplace_back(name_of_inner(kernel));
  if (has_window(kernel)) keys.emplace_back("window");
  return keys;
}

MeasuredCost parse_entry(const Json& entry) {
  require(entry.is_object(), "it must be an object, not of type {}", entry.type_name());
  require(member(entry, "kernel").is_string(), "'kernel' must be text");
  KernelShape shape{entry["kernel"]};
  const std::vector<std::string> keys = keys_for(shape.kernel);
  for (const auto& item : entry.items()) {
    require(std::ranges::count(keys, item.key()) > 0, "kernel {} has no key '{}'; it has {}",
            shape.kernel, item.key(), fmt::join(keys, ", "));
  }
  const Json dtype = entry.value("dtype", Json("f16"));
  const auto* type =
      std::ranges::find_if(kCostTypes, [&](const auto& t) { return dtype == t.first; });
  require(type != kCostTypes.end(), "'dtype' must be f32, f16 or fp8");
  shape.dtype = type->second;
  const auto size = [&](const char* key) { return integer_member(entry, key, 1, kIpu21TileBytes); };
  shape.columns = size("columns");
  if (entry.contains("rows")) shape.rows = size("rows");
  if (entry.contains("window")) shape.window = size("window");
  if (const std::string inner(name_of_inner(shape.kernel)); !inner.empty())
    shape.inner = size(inner.c_str());
  return {shape, integer_member(entry, "cycles", 1, kMaxElements)};
}

}  // namespace

void check(const std::vector<MeasuredCost>& costs) {
  require(costs.size() <= kMostMeasuredCosts, "kernels has {} entries, but the limit is {}",
          costs.size(), kMostMeasuredCosts);
  for (std::size_t i = 0; i < costs.size(); ++i) {
    in_entry(i, [&] {
      const MeasuredCost& cost = costs[i];
      require(std::ranges::count(kCostTypes, cost.shape.dtype,
                                 [](const auto& t) { return t.second; }) > 0,
              "its type is unknown");
      const Cycles formula = ipu21_price(call_for(cost.shape)).cycles;
      require(cost.cycles >= std::max<Cycles>(1, formula / kFarthestFromFormula) &&
                  cost.cycles / kFarthestFromFormula <= formula,
              "its {} cycles are not within a factor of {} of the formula's {}", cost.cycles,
              kFarthestFromFormula, formula);
      require(std::ranges::count(costs, cost.shape, &MeasuredCost::shape) == 1,
              "another entry is for the same call");
    });
  }
}

Json to_json(const std::vector<MeasuredCost>& costs) {
  Json list = Json::array();
  for (const auto& [shape, cycles] : costs) {
    const auto* type =
        std::ranges::find(kCostTypes, shape.dtype, [](const auto& t) { return t.second; });
    Json& entry = list.emplace_back(Json{{"kernel", shape.kernel},
                                         {"dtype", type->first},
                                         {"rows", shape.rows},
                                         {"columns", shape.columns},
                                         {"cycles", cycles}});
    if (const std::string inner(name_of_inner(shape.kernel)); !inner.empty())
      entry[inner] = shape.inner;
    if (has_window(shape.kernel)) entry["window"] = shape.window;
  }
  return list;
}

std::vector<MeasuredCost> parse_measured_costs(const Json& list) {
  require(list.is_array(), "'kernels' must be a list, not of type {}", list.type_name());
  std::vector<MeasuredCost> costs;
  for (const Json& entry : list)
    in_entry(costs.size(), [&] { costs.push_back(parse_entry(entry)); });
  return costs;
}

}  // namespace tw::ipu
