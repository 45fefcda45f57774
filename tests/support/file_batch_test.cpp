#include "support/file_batch.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <tilewright/swimlane.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>

#include "helpers.h"
#include "support/files.h"

namespace tw {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

class Writing : public testing::Test {
 protected:
  Writing() {
    // A death test's child runs this again, and must find the same folder.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    setenv("TILEWRIGHT_TEST_PROCESS", std::to_string(getpid()).c_str(), 0);
    folder_ = fs::temp_directory_path() /
              fmt::format("tilewright-writing-{}", getenv("TILEWRIGHT_TEST_PROCESS"));
    fs::create_directories(folder_);
    std::ofstream(folder_ / "a") << "earlier";
  }
  ~Writing() override { fs::remove_all(folder_); }

  std::set<std::string> names() const {
    std::set<std::string> found;
    for (const auto& entry : fs::directory_iterator(folder_)) found.insert(entry.path().filename());
    return found;
  }
  bool has_unnamed_files() const {
    return close(open(folder_.c_str(), O_TMPFILE | O_RDWR, 0)) == 0;
  }

  fs::path folder_;
};

TEST_F(Writing, AProcessKilledHalfwayLeavesTheEarlierFile) {
  const auto write_past_the_size_limit = [&] {
    const rlimit size{4096, 4096};
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_FSIZE, &size);
    setrlimit(RLIMIT_CORE, &no_core);
    static_cast<void>(std::signal(SIGXFSZ, SIG_DFL));
    write_file(folder_ / "a", {std::string(10'000, 'x')});
  };
  EXPECT_EXIT(write_past_the_size_limit(), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(read_file(folder_ / "a"), "earlier");
  if (!has_unnamed_files()) GTEST_SKIP() << "this file system keeps the draft";
  EXPECT_THAT(names(), ElementsAre("a"));
}

TEST_F(Writing, OneFailureReplacesNoFile) {
  fs::create_directory(folder_ / "b");
  const std::string message = test::message_of([&] {
    FileBatch batch;
    batch.add(folder_ / "a", {"later"});
    for (int i = 0; i < 70; ++i) batch.add(folder_ / std::to_string(i), {});
    batch.add(folder_ / "b", {"later"});
    batch.commit();
  });
  EXPECT_THAT(message, HasSubstr("/b': Is a directory"));
  EXPECT_EQ(read_file(folder_ / "a"), "earlier");
  EXPECT_THAT(names(), ElementsAre("a", "b"));
}

TEST_F(Writing, FollowsLinksAndKeepsPermissions) {
  constexpr fs::perms kUnusual{0662};
  fs::permissions(folder_ / "a", kUnusual);
  fs::create_symlink("a", folder_ / "link");
  fs::create_symlink("new", folder_ / "dangling");
  fs::create_symlink("loop", folder_ / "loop");
  write_file(folder_ / "link", {"la", "ter"});
  write_file(folder_ / "dangling", {"first"});
  EXPECT_EQ(read_file(folder_ / "a"), "later");
  EXPECT_EQ(read_file(folder_ / "new"), "first");
  EXPECT_EQ(fs::status(folder_ / "a").permissions(), kUnusual);
  EXPECT_TRUE(fs::is_symlink(folder_ / "link"));
  EXPECT_THAT(test::message_of([&] { write_file(folder_ / "loop", {}); }), HasSubstr("links"));
  EXPECT_THAT(names(), ElementsAre("a", "dangling", "link", "loop", "new"));
}

TEST_F(Writing, TakesTheLongestName) {
  write_file(folder_ / std::string(255, 'n'), {"text"});
  EXPECT_EQ(read_file(folder_ / std::string(255, 'n')), "text");
}

TEST_F(Writing, WritesIntoAPipeOrADescriptor) {
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  const int reader = open((folder_ / "pipe").c_str(), O_RDONLY | O_NONBLOCK);
  write_file(folder_ / "pipe", {"piped"});
  std::string received(5, ' ');
  EXPECT_EQ(read(reader, received.data(), received.size()), 5);
  EXPECT_EQ(received, "piped");
  close(reader);

  const int appender = open((folder_ / "a").c_str(), O_WRONLY | O_APPEND);
  write_file(fmt::format("/dev/fd/{}", appender), {", later"});
  close(appender);
  EXPECT_EQ(read_file(folder_ / "a"), "earlier, later");
}

TEST_F(Writing, TheRuntimesTraceFollowsALinkAndKeepsTheMode) {
  fs::permissions(folder_ / "a", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("a", folder_ / "link");
  write_chrome_trace({}, folder_ / "link");
  EXPECT_TRUE(fs::is_symlink(folder_ / "link"));
  EXPECT_THAT(read_file(folder_ / "a"), HasSubstr("traceEvents"));
  EXPECT_EQ(fs::status(folder_ / "a").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Writing, ADescriptorOfOurOwnKeepsOnePosition) {
  const int descriptor = open((folder_ / "a").c_str(), O_WRONLY | O_TRUNC);
  write_file(fmt::format("/dev/fd/{}", descriptor), {"first, "});
  ASSERT_EQ(write(descriptor, "second", 6), 6);
  close(descriptor);
  EXPECT_EQ(read_file(folder_ / "a"), "first, second");
}

}  // namespace
}  // namespace tw
