#pragma once

#include "report/swimlane_summary.h"
#include "support/json.h"

namespace tw::cli {

inline Json to_json(const trace::Distribution& times) {
  const auto if_any = [&](const Json& value) { return times.count > 0 ? value : Json(); };
  return {{"count", times.count},
          {"mean_ns", if_any(times.mean)},
          {"median_ns", if_any(times.median)},
          {"p99_ns", if_any(times.p99)}};
}

}  // namespace tw::cli
