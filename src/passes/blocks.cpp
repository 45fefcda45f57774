#include "passes/blocks.h"

#include <algorithm>

#include "passes/rewriter.h"

namespace tw::passes {
namespace {

using graph::Repeat;

int layers_in(const Node& node) { return node.as<Repeat>() ? node.as<Repeat>()->count : 1; }

bool slides_window(const Node& node) {
  const auto* repeat = node.as<Repeat>();
  return repeat != nullptr ? std::ranges::any_of(repeat->body->nodes, slides_window)
                           : node.as<graph::Conv>() || node.as<graph::Pool>();
}

/// Images cross with their channels last, which is how a target keeps them between convolutions.
Strided channels_to_last(const Shape& images) {
  return transposed({images[0], images[1], element_count(std::span(images).subspan(2))}, {0, 2, 1});
}

Strided channels_from_last(const Shape& images) {
  Shape strides = dense_strides(images);
  for (std::int64_t& stride : std::span(strides).subspan(2)) stride *= images[1];
  strides[1] = 1;
  return {images, strides};
}

/// Layers [first, end) of a Repeat. After its first layer, it starts from its own results.
Node some_layers(const Node& loop, int first, int end) {
  const Repeat& whole = *loop.as<Repeat>();
  Node node = loop;
  node.op = Repeat{whole.body,
                   end - first,
                   whole.carried,
                   whole.invariants,
                   {whole.names.begin() + first, whole.names.begin() + end}};
  if (first > 0) std::copy_n(loop.outputs.begin(), whole.carried, node.inputs.begin());
  node.inputs.resize(whole.carried + whole.invariants);
  for (int input = whole.carried + whole.invariants; input < std::ssize(whole.body->inputs);
       ++input) {
    for (int layer = first; layer < end; ++layer)
      node.inputs.push_back(loop.inputs[whole.operand(input, layer)]);
  }
  return node;
}

}  // namespace

class Blocks::PartBuilder {
 public:
  PartBuilder(const Blocks& blocks, int first, int end)
      : blocks_(blocks),
        whole_(blocks.graph_),
        first_(first),
        end_(end),
        rewriter_(whole_),
        b_(rewriter_.builder()),
        is_needed_(whole_.values.size()) {}

  Part build() && {
    const std::vector<ValueId> received = blocks_.crossing_ids(first_);
    const std::vector<ValueId> sent = blocks_.crossing_ids(end_);
    for (const ValueId id : sent) is_needed_[id] = true;
    for (std::int32_t i = 0; i < std::ssize(whole_.outputs); ++i) {
      const ValueId id = whole_.outputs[i].value;
      if (blocks_.lives_[id].made < first_ || blocks_.lives_[id].made >= end_) continue;
      part_.outputs.push_back(i);
      is_needed_[id] = true;
    }
    const std::vector<std::pair<Start, Node>> nodes = needed_nodes();

    for (const ValueId id : received) receive(id);
    for (std::int32_t i = 0; i < std::ssize(whole_.inputs); ++i) {
      if (!is_needed_[whole_.inputs[i]]) continue;
      part_.inputs.push_back(i);
      rewriter_.copy_input(whole_.inputs[i]);
    }
    for (const auto& [source, node] : nodes) {
      part_.sources.emplace_back(b_.graph().nodes.size(), source);
      rewriter_.copy(node);
    }
    for (const ValueId id : sent) send(id);
    for (const std::int32_t i : part_.outputs)
      b_.output(whole_.outputs[i].name, rewriter_.lookup(whole_.outputs[i].value));
    part_.received = received.size();
    part_.sent = sent.size();
    part_.graph = std::move(b_).finish();
    return std::move(part_);
  }

 private:
  std::vector<std::pair<Start, Node>> needed_nodes() {
    std::vector<std::pair<Start, Node>> nodes;
    for (std::size_t i = whole_.nodes.size(); i-- > 0;) {
      const Node& node = whole_.nodes[i];
      const bool is_early = blocks_.lives_[node.outputs[0]].is_early;
      const int first = is_early ? 0 : std::max(first_ - blocks_.block_of(i), 0);
      const int end = is_early ? 1 : std::min(end_ - blocks_.block_of(i), layers_in(node));
      if (first >= end ||
          std::ranges::none_of(node.outputs, [&](ValueId id) -> bool { return is_needed_[id]; }))
        continue;
      nodes.emplace_back(Start{i, first}, node.as<Repeat>() ? some_layers(node, first, end) : node);
      for (const ValueId id : nodes.back().second.inputs) is_needed_[id] = true;
    }
    std::ranges::reverse(nodes);
    return nodes;
  }

  ValueId with_width_of(ValueId old, ValueId now) {
    if (blocks_.lives_[old].is_wide) b_.mark_wide(now);
    return now;
  }

  void receive(ValueId id) {
    const graph::Value& value = whole_.values[id];
    const Shape& shape = value.type.shape;
    const bool is_images = blocks_.lives_[id].is_images;
    const std::string name = value.name + " (from the link)";
    ValueId now = with_width_of(
        id, b_.input(name, {value.type.dtype, is_images ? channels_to_last(shape).shape : shape}));
    b_.set_origin({name, "link"});
    if (is_images) now = with_width_of(id, b_.add_node(channels_from_last(shape), {now})[0]);
    rewriter_.bind(id, now);
  }

  void send(ValueId id) {
    const std::string name = whole_.values[id].name + " (to the link)";
    ValueId now = with_width_of(id, rewriter_.lookup(id));
    b_.set_origin({name, "link"});
    if (blocks_.lives_[id].is_images)
      now = with_width_of(id, b_.add_node(channels_to_last(whole_.type(id).shape), {now})[0]);
    b_.output(name, now);
  }

  const Blocks& blocks_;
  const Graph& whole_;
  int first_;
  int end_;
  Rewriter rewriter_;
  Builder& b_;
  IdVector<ValueId, bool> is_needed_;
  Part part_;
};

Blocks::Blocks(const Graph& graph) : graph_(graph), lives_(graph.values.size()) {
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) add_node(i);
  if (starts_.empty()) starts_.push_back({0});
}

void Blocks::add_node(std::size_t index) {
  const Node& node = graph_.nodes[index];
  const auto* repeat = node.as<Repeat>();
  const bool starts_block = repeat != nullptr || role_of(node.op) == graph::Role::kLayer;
  first_blocks_.push_back(starts_block ? count() : std::max(count() - 1, 0));
  for (int layer = 0; starts_block && layer < layers_in(node); ++layer)
    starts_.push_back({index, layer});
  const int last = std::max(count() - 1, 0);

  bool is_early = !starts_block;
  bool is_images = slides_window(node);
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    Life& operand = lives_[node.inputs[i]];
    const bool is_initial = repeat != nullptr && i < repeat->carried;
    operand.last_read = std::max(operand.last_read, is_initial ? first_blocks_.back() : last);
    is_early &= operand.is_early;
    is_images |= operand.is_images && (node.as<graph::Pointwise>() || node.as<graph::Concat>());
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    const graph::Value& value = graph_.values[node.outputs[i]];
    const bool is_wide_inside =
        repeat != nullptr && repeat->body->values[repeat->body->outputs[i].value].wide;
    lives_[node.outputs[i]] = {last, last, is_early, is_images && value.type.rank() > 2,
                               value.wide || is_wide_inside};
  }
}

std::vector<ValueId> Blocks::crossing_ids(int block) const {
  if (block >= count()) return {};
  const Node* cut = starts_[block].layer > 0 ? &graph_.nodes[starts_[block].node] : nullptr;
  std::vector<ValueId> ids;
  if (cut != nullptr)
    ids.assign(cut->outputs.begin(), cut->outputs.begin() + cut->as<Repeat>()->carried);
  for (const ValueId id : graph_.values.ids()) {
    const Life& life = lives_[id];
    if (!life.is_early && life.made < block && block <= life.last_read) ids.push_back(id);
  }
  return ids;
}

std::vector<graph::Value> Blocks::crossing(int block) const {
  std::vector<graph::Value> values;
  for (const ValueId id : crossing_ids(block))
    values.emplace_back(graph_.values[id]).wide = lives_[id].is_wide;
  return values;
}

Blocks::Part Blocks::part(int first, int end) const {
  return PartBuilder(*this, first, end).build();
}

}  // namespace tw::passes
