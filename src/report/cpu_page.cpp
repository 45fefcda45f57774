#include "report/cpu_page.h"

#include "report/page.h"
#include "trace/swimlane_summary.h"

namespace tw::report {

std::string cpu_page(const Swimlane& swimlane, const std::string& title, double run_seconds) {
  const trace::CriticalPath path = trace::summarize(swimlane).critical_path;
  const Json rows = Json::array({Json::array({"Median run, s", run_seconds}),
                                 Json::array({"Kernels on the critical path, ns", path.kernel}),
                                 Json::array({"Setup, ns", path.setup}),
                                 Json::array({"Waiting, ns", path.waiting})});
  return assemble_page("table.html", {{"title", title}, {"rows", rows}});
}

}  // namespace tw::report
