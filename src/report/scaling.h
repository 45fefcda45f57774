#pragma once

#include <vector>

#include "support/json.h"

namespace tw::report {

/// A run's time on another number of cores like these.
struct Prediction {
  int cores;
  double seconds = 0;  // If weights come from memory no faster than all cores here read them.
  double seconds_if_memory_keeps_up = 0;
};

/// How far more cores could shorten a run.
struct Scaling {
  /// All tasks' time over that of the longest chain of tasks, dispatch included.
  double parallelism = 1;
  std::vector<Prediction> predictions = {};
};

/// With the keys that `--json` has.
inline Json to_json(const Scaling& scaling) {
  Json json{{"parallelism", scaling.parallelism}};
  for (const Prediction& each : scaling.predictions) {
    json["predicted"].push_back({{"cores", each.cores},
                                 {"seconds", each.seconds},
                                 {"seconds_if_memory_keeps_up", each.seconds_if_memory_keeps_up}});
  }
  return json;
}

}  // namespace tw::report
