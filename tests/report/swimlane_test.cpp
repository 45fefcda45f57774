#include <gmock/gmock.h>
#include <tilewright/runtime_error.h>
#include <unistd.h>

#include "report/swimlane_file.h"
#include "report/swimlane_summary.h"
#include "support/files.h"
#include "support/json.h"

namespace tw::trace {
namespace {

/// Task 2 is gated on core 0 and waits for task 1. Task 3 only waits for core 0.
Swimlane example() {
  // task, name, block, core, gated, submitted, dispatched, received, released, started, finished
  return {2,
          {{TaskId{0}, "a", 0, 0, false, 0, 5, 10, 0, 20, 100, {}},
           {TaskId{1}, "b", 0, 1, false, 2, 30, 35, 2, 40, 300, {}},
           {TaskId{2}, "c", 0, 0, true, 4, 110, 115, 307, 318, 400, {TaskId{0}, TaskId{1}}},
           {TaskId{3}, "d", 0, 0, false, 6, 420, 421, 6, 451, 1500, {}}}};
}

class SwimlaneFile : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }
  std::filesystem::path path_ = testing::TempDir() + "swimlane-" + std::to_string(getpid());
};

TEST(SwimlaneSummary, SplitsAPathWorkedOutOnPaper) {
  const SwimlaneSummary summary = summarize(example());
  EXPECT_EQ(summary.tasks, 4);
  EXPECT_EQ(summary.receive_to_start.mean, (10 + 5 + 30) / 3.0);
  EXPECT_EQ(summary.receive_to_start.median, 10);
  EXPECT_EQ(summary.receive_to_start.p99, 30);
  EXPECT_EQ(summary.doorbell_to_start.median, 11);
  EXPECT_EQ(summary.critical_path.blocks, 3);
  EXPECT_EQ(summary.critical_path.kernel, 260 + 82 + 1049);
  EXPECT_EQ(summary.critical_path.setup, 10 + 11 + 31);
  EXPECT_EQ(summary.critical_path.waiting, 30 + 7 + 20);
}

TEST(SwimlaneSummary, ClocksThatDisagreeCountNoTimeTwice) {
  Swimlane swimlane = example();
  swimlane.records[1].finished = 350;
  EXPECT_EQ(summarize(swimlane).critical_path.total(), 1500);
}

TEST_F(SwimlaneFile, ReadsBackWhatWasWritten) {
  Swimlane written = example();
  written.records[0].name = "\"\\\n</script>é😀";
  written.records[1].name = "cut \xC3, overlong \xE0\x80\x80, surrogate \xED\xA0\x80";
  write_chrome_trace(written, path_);
  written.records[1].name = "cut �, overlong ���, surrogate ���";

  const Swimlane read = read_swimlane(path_);
  const auto fields = [](const SwimlaneRecord& r) {
    return std::tie(r.task, r.name, r.block, r.core, r.gated, r.submitted, r.dispatched, r.received,
                    r.released, r.started, r.finished, r.producers);
  };
  EXPECT_EQ(read.cores, 2U);
  ASSERT_EQ(read.records.size(), 4U);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(fields(read.records[i]), fields(written.records[i]));
}

TEST_F(SwimlaneFile, ArrowsStartAndEndInsideTheirTasks) {
  write_chrome_trace(example(), path_);
  const Json events = parse_json(read_file(path_))["traceEvents"];
  std::map<int, std::string> arrows;
  for (const Json& end : events) {
    if (end["ph"] != "s" && end["ph"] != "f") continue;
    for (const Json& slice : events) {
      if (slice["ph"] == "X" && slice["tid"] == end["tid"] && slice["ts"] < end["ts"] &&
          end["ts"] < slice["ts"].get<double>() + slice["dur"].get<double>()) {
        arrows[end["id"]] += slice["name"].get<std::string>();
      }
    }
  }
  EXPECT_EQ(arrows, (std::map<int, std::string>{{1, "ac"}, {2, "bc"}}));
}

TEST_F(SwimlaneFile, AFailedWriteNamesTheCause) {
  EXPECT_THAT([&] { write_chrome_trace(example(), path_ / "missing" / "trace.json"); },
              testing::ThrowsMessage<RuntimeError>(testing::HasSubstr("No such file")));
}

}  // namespace
}  // namespace tw::trace
