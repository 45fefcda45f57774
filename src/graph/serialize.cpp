#include "graph/serialize.h"

#include <limits>
#include <set>

#include "graph/builder.h"
#include "support/error.h"
#include "support/json.h"

namespace tw::graph {
namespace {

bool is_known(Function function) { return index_of(function) < kFunctionCount; }
bool is_known(DType dtype) { return is_model_type(dtype); }
bool is_known(Reduction reduction) { return index_of(reduction) < kReductionCount; }
bool is_known(Gather::Form form) { return form <= Gather::Form::kTuples; }
bool is_known(Generate::Rule rule) { return rule <= Generate::Rule::kTriangle; }

template <class Kind>
auto fields(Kind& op) {
  const auto row = traits(op);
  require(row.role != Role::kStructure, "a stored graph cannot hold a Repeat");
  return row.fields;
}

/// The library would cast a float of any size to an integer.
template <class T>
void read(const Json& json, T& value) {
  if constexpr (std::is_same_v<T, Shape>) {
    for (const Json& entry : json) read(entry, value.emplace_back());
  } else {
    require(std::is_floating_point_v<T> || std::is_same_v<T, bool> || json.is_number_integer(),
            "the stored graph has something else in place of an integer");
    json.get_to(value);
  }
  if constexpr (std::is_enum_v<T>) require(is_known(value), "unknown code {}", index_of(value));
}

Json write_attributes(Op op) {
  Json list = Json::array();
  std::visit(
      [&](auto& kind) { std::apply([&](auto&... f) { (list.push_back(f), ...); }, fields(kind)); },
      op);
  return list;
}

/// The later operators are decomposed before any graph is stored.
constexpr std::size_t kStoredOperators = 26;
static_assert(std::is_same_v<std::variant_alternative_t<kStoredOperators, Op>, IntegerConv>);

template <std::size_t Index = 0>
Op read_op(std::size_t kind, const Json& attributes) {
  if constexpr (Index == kStoredOperators) {
    fail("unknown operator {}", kind);
  } else {
    if (kind != Index) return read_op<Index + 1>(kind, attributes);
    std::variant_alternative_t<Index, Op> op{};
    std::size_t next = 0;
    std::apply([&](auto&... f) { (read(attributes.at(next++), f), ...); }, fields(op));
    return op;
  }
}

Graph read_graph(const Json& json) {
  Builder builder;
  std::vector<ValueId> ids;
  std::set<std::string> input_names;
  const auto index_in = [](const Json& number) {
    std::size_t index = 0;
    read(number, index);
    return index;
  };
  const auto known = [&](const Json& index) {
    require(index_in(index) < ids.size(), "a value is used before its definition");
    return ids[index_in(index)];
  };
  for (const Json& entry : json.at("values")) {
    if (entry.contains("op")) {
      std::vector<ValueId> operands;
      for (const Json& index : entry.at("operands")) operands.push_back(known(index));
      builder.set_origin({entry.at("node"), entry.at("node_type")});
      ids.push_back(
          builder.add_node(read_op(index_in(entry.at("op")), entry.at("attributes")), operands)[0]);
      builder.suggest_name(ids.back(), entry.at("name"));
      continue;
    }
    TensorType type;
    read(entry.at("dtype"), type.dtype);
    read(entry.at("shape"), type.shape);
    if (entry.contains("data")) {
      const auto& data = entry.at("data").get_binary();
      const TensorType held{entry.contains("held_wide") ? DType::kF32 : type.dtype, type.shape};
      require(held == type || is_half(type.dtype), "only 16-bit floats can be held in float32");
      ids.push_back(
          builder.constant_of(type.dtype, {held, {data.begin(), data.end()}}, entry.at("name")));
    } else {
      require(input_names.insert(entry.at("name").get<std::string>()).second,
              "two inputs have one name");
      ids.push_back(builder.input(entry.at("name"), type));
    }
  }
  for (const Json& entry : json.at("outputs"))
    builder.output(entry.at("name"), known(entry.at("value")));
  return std::move(builder).finish();
}

}  // namespace

std::string serialize(const Graph& graph) {
  Json values = Json::array();
  IdVector<ValueId, std::size_t> position(graph.values.size());
  const auto append = [&](ValueId id, Json entry) {
    entry["name"] = graph.values[id].name;
    position[id] = values.size();
    values.push_back(std::move(entry));
  };
  const auto typed = [&](ValueId id) -> Json {
    return {{"dtype", graph.type(id).dtype}, {"shape", graph.type(id).shape}};
  };
  for (const ValueId id : graph.inputs) append(id, typed(id));
  for (const ValueId id : graph.values.ids()) {
    if (!graph.is_constant(id)) continue;
    const auto data = graph.values[id].constant->span<std::uint8_t>();
    require(data.size() <= std::numeric_limits<std::uint32_t>::max(),
            "table '{}' is past a package's limit of 4 GiB for one", graph.values[id].name);
    Json entry = typed(id);
    if (graph.values[id].constant->dtype() != graph.type(id).dtype) entry["held_wide"] = true;
    entry["data"] = Json::binary(std::vector<std::uint8_t>(data.begin(), data.end()));
    append(id, std::move(entry));
  }
  for (const Node& node : graph.nodes) {
    Json operands = Json::array();
    for (const ValueId id : node.inputs) operands.push_back(position[id]);
    append(node.outputs[0], {{"op", node.op.index()},
                             {"attributes", write_attributes(node.op)},
                             {"operands", operands},
                             {"node", node.origin.name},
                             {"node_type", node.origin.op_type}});
  }
  Json document = {{"outputs", Json::array()}};
  document["values"] = std::move(values);
  for (const Output& output : graph.outputs) {
    document["outputs"].push_back({{"name", output.name}, {"value", position[output.value]}});
  }
  std::string bytes;
  Json::to_msgpack(document, bytes);
  return bytes;
}

Graph deserialize(std::string_view bytes) {
  try {
    return read_graph(parse_msgpack(bytes));
  } catch (const Json::exception& error) {
    fail("the stored graph is malformed: {}", error.what());
  }
}

}  // namespace tw::graph
