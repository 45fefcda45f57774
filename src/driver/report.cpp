#include "driver/report.h"

#include "report/cpu_page.h"
#include "report/ipu_page.h"
#include "report/ipu_trace.h"
#include "runtime/core/chrome_trace.h"
#include "support/files.h"
#include "targets/ipu21/audit/figures.h"

namespace tw {

void write_report(IpuProgram& program, const std::string& title,
                  const std::filesystem::path& path) {
  std::vector<std::string> host_nodes;
  for (const graph::Origin& node : program.host_nodes()) host_nodes.push_back(node.name);
  write_file(path, {report::ipu_page(program.package(), program.profile(), title, host_nodes)});
}

void write_trace(IpuProgram& program, const std::string& title, const std::filesystem::path& path) {
  write_file(path, {report::ipu_trace(program.package(), program.profile(), title)});
}

Json audit_json(IpuProgram& program) {
  return ipu::audit::audit_json(ipu::audit::audit(program.package(), program.profile().timing));
}

void write_report(const Swimlane& swimlane, const std::string& title, double run_seconds,
                  const std::filesystem::path& path) {
  write_file(path, {report::cpu_page(swimlane, title, run_seconds)});
}

void write_trace(const Swimlane& swimlane, const std::filesystem::path& path) {
  write_file(path, {runtime::chrome_trace(swimlane)});
}

}  // namespace tw
