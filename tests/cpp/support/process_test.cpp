#include "braze/support/process.h"

#include <gtest/gtest.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>

#include "braze/support/file.h"
#include "support/fails_with.h"

namespace braze {
namespace {

TEST(Process, GetsItsArgumentsAsTheyAre) {
  const ProcessResult result = run_process({"printf", "[%s]", "", "a b", "\"$c\"", "'"});
  EXPECT_TRUE(result.succeeded);
  EXPECT_EQ(result.output, "[][a b][\"$c\"][']");
}

TEST(Process, GivesBothStreamsAndHowItEnded) {
  const ProcessResult failed = run_process({"sh", "-c", "cat; echo $TMPDIR; echo $PATH >&2; exit 3"}, "/a:b");
  EXPECT_FALSE(failed.succeeded);
  EXPECT_EQ(failed.output, std::string("/a:b\n") + std::getenv("PATH") + "\nexit status 3");
  EXPECT_EQ(run_process({"sh", "-c", "kill -9 $$"}).output, "killed by signal 9");
  EXPECT_EQ(run_process({"head", "-c", "300000", "/dev/zero"}).output, std::string(300'000, '\0'));
}

TEST(Process, ThatCannotStartIsNamed) {
  const TemporaryFolder folder;
  write_file(folder / "text", "no program", 0700);
  EXPECT_TRUE(fails_with([&] { run_process({folder / "text"}); }, {"can't start", "text", "Exec format error"}));
  EXPECT_TRUE(fails_with([&] { ChildProcess({folder / "absent"}); }, {"can't start", "absent", "No such file"}));
}

// OpenBLAS's handler stops its threads, which hangs a matmul that another thread is in.
TEST(Process, StartsWithoutRunningForkHandlers) {
  static int forks = 0;
  pthread_atfork([] { ++forks; }, nullptr, nullptr);
  EXPECT_TRUE(run_process({"true"}).succeeded);
  const ChildProcess child({"cat"});
  EXPECT_EQ(forks, 0);
}

TEST(Process, IsHeardByAParentWithNoStandardStreams) {
  const auto run = [] {
    for (const int stream : {0, 1, 2}) close(stream);
    _exit(run_process({"sh", "-c", "echo a; echo b >&2"}).output == "a\nb\n" ? 0 : 1);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

TEST(ChildProcess, TradesMessagesAndTellsWhatEndedIt) {
  ChildProcess echo({"sh", "-c", "exec cat >&0"});
  echo.channel().send("there and back");
  EXPECT_EQ(echo.channel().receive(), "there and back");
  EXPECT_EQ(echo.stop(), SIGKILL);

  ChildProcess crash({"sh", "-c", "kill -USR1 $$"}, ChildProcess::Session::kOwn);
  EXPECT_EQ(crash.channel().receive(), std::nullopt);
  EXPECT_EQ(crash.stop(), SIGUSR1);
}

}  // namespace
}  // namespace braze
