#include "report/ipu_page.h"

#include "report/ipu_breakdown.h"
#include "report/page.h"

namespace tw::report {

std::string ipu_page(const ipu::Package& package, const ipu::audit::Profile& profile,
                     const std::string& title, const std::vector<std::string>& host_nodes) {
  Json rows = Json::array({Json::array({"Modelled cycles", profile.timing.total}),
                           Json::array({"At assumed costs", profile.timing.assumed}),
                           Json::array({"Nodes on the host", host_nodes.size()})});
  for (const Breakdown::Operator& op : break_down(package, profile).operators)
    rows.push_back(Json::array({op.name, op.cycles()}));
  return assemble_page("table.html", {{"title", title}, {"rows", rows}});
}

}  // namespace tw::report
