#include "report/cpu_page.h"

#include "report/cpu_advice.h"
#include "report/page.h"

namespace tw::report {
namespace {

Json distribution_json(const trace::Distribution& times) {
  return {
      {"count", times.count}, {"mean", times.mean}, {"median", times.median}, {"p99", times.p99}};
}

Json operators_json(const CpuBreakdown& breakdown) {
  Json list = Json::array();
  for (const CpuBreakdown::Operator& op : breakdown.operators) {
    list.push_back({{"kernel", op.kernel},
                    {"name", op.name},
                    {"layers", op.layers},
                    {"blocks", op.blocks},
                    {"busy", op.busy},
                    {"path", op.path},
                    {"idle", op.idle}});
  }
  return list;
}

Json blocks_json(const Swimlane& swimlane, const CpuBreakdown& breakdown) {
  Json list = Json::array();
  for (const SwimlaneRecord& record : swimlane.records) {
    list.push_back({{"op", breakdown.operator_of(list.size())},
                    {"node", breakdown.node_of[list.size()]},
                    {"task", record.task},
                    {"core", record.core},
                    {"gated", record.gated},
                    {"setup", trace::setup_time(record)},
                    {"start", record.started - breakdown.origin},
                    {"end", record.finished - breakdown.origin}});
  }
  return list;
}

}  // namespace

Json to_json(const Usage& usage) {
  return {{"waiting_seconds", usage.waiting_seconds},     {"prompt_seconds", usage.prompt_seconds},
          {"decoding_seconds", usage.decoding_seconds},   {"reused_tokens", usage.reused_tokens},
          {"recomputed_tokens", usage.recomputed_tokens}, {"drafted_tokens", usage.drafted_tokens},
          {"accepted_tokens", usage.accepted_tokens}};
}

Scaling scaling_of(const Swimlane& swimlane) { return {break_down(swimlane).parallelism}; }

std::string cpu_page(const Swimlane& swimlane, const std::string& title, double run_seconds,
                     const Scaling& scaling, const std::optional<Reading>& reading,
                     const CpuCommands& commands, const std::optional<std::string>& gpu,
                     std::span<const Usage> requests) {
  const CpuBreakdown breakdown = break_down(swimlane);
  const trace::SwimlaneSummary& summary = breakdown.summary;
  const trace::CriticalPath& path = summary.critical_path;
  Json path_blocks = Json::array();
  for (const trace::CriticalPath::Link& link : path.links) path_blocks.push_back(link.record);
  Json nodes = Json::array();
  for (const CpuBreakdown::Node& node : breakdown.nodes) nodes.push_back(node.name);
  Json usages = Json::array();
  for (const Usage& usage : requests) usages.push_back(to_json(usage));
  return assemble_page(
      "cpu.html", {{"title", title},
                   {"gpu", gpu ? Json(*gpu) : Json()},
                   {"cores", swimlane.cores},
                   {"tasks", summary.tasks},
                   {"run_seconds", run_seconds},
                   {"reading", reading ? Json{{"weights", reading->weight_bytes},
                                              {"cache", reading->cache_bytes},
                                              {"bandwidth", reading->bytes_per_second}}
                                       : Json()},
                   {"requests", usages},
                   {"recorded", path.total()},
                   {"scaling", to_json(scaling)},
                   {"busy", breakdown.busy},
                   {"longest_chain", breakdown.longest_chain},
                   {"critical_path",
                    {{"kernel", path.kernel}, {"setup", path.setup}, {"waiting", path.waiting}}},
                   {"path_blocks", path_blocks},
                   {"ready", distribution_json(summary.receive_to_start)},
                   {"gated", distribution_json(summary.doorbell_to_start)},
                   {"advice", ranked(advise(breakdown, static_cast<int>(swimlane.cores),
                                            run_seconds, commands, gpu.has_value()))},
                   {"operators", operators_json(breakdown)},
                   {"nodes", nodes},
                   {"blocks", blocks_json(swimlane, breakdown)}});
}

}  // namespace tw::report
