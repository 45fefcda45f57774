// Apart from ipu_program.cpp, which the fuzzer links without the report's pages.

#include "driver/ipu21/ipu_program.h"
#include "report/ipu_trace.h"
#include "support/files.h"

namespace tw {

report::IpuContext report_context(IpuProgram& program, const std::string& title) {
  report::IpuContext context{title, program.efficiency(program.profile().timing).items};
  for (const graph::Origin& node : program.host_nodes()) context.host_nodes.push_back(node.name);
  return context;
}

void write_report(IpuProgram& program, const std::string& title,
                  const std::filesystem::path& path) {
  write_file(path, {report::ipu_page(program.package(), program.profile(),
                                     report_context(program, title))});
}

void write_trace(IpuProgram& program, const std::string& title, const std::filesystem::path& path) {
  write_file(path, {report::ipu_trace(program.package(), program.profile(), title)});
}

}  // namespace tw
