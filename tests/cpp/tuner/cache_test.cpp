#include "braze/tuner/cache.h"

#include <gtest/gtest.h>

#include <condition_variable>
#include <cstdlib>
#include <filesystem>

#include "braze/support/file.h"
#include "braze/support/sha256.h"
#include "braze/tuner/kernel_builder.h"
#include "braze/tuner/nvrtc_process.h"
#include "braze/tuner/protocol.h"
#include "support/fails_with.h"

namespace braze {
namespace {

namespace fs = std::filesystem;
constexpr Cache::Shelf kShelf = Cache::Shelf::kBinaries;

TEST(Cache, EvictsWhatWasUsedLongestAgo) {
  const TemporaryFolder folder;
  Cache cache(folder.path(), 2500);
  for (int hours = 3; const char* name : {"oldest", "older", "old"}) {
    cache.write(kShelf, sha256(name), std::string(1000, 'x'));
    fs::last_write_time(folder / ("binaries/" + sha256(name)),
                        fs::file_time_type::clock::now() - std::chrono::hours(hours--));
  }
  EXPECT_TRUE(cache.read(kShelf, sha256("oldest")));
  cache.trim();
  EXPECT_TRUE(cache.read(kShelf, sha256("oldest")));
  EXPECT_FALSE(cache.read(kShelf, sha256("older")));
  EXPECT_TRUE(cache.read(kShelf, sha256("old")));
}

TEST(Cache, DoesNotTakeOneEntryForAnother) {
  const TemporaryFolder folder;
  Cache cache(folder.path(), 2500);
  cache.write(kShelf, sha256("a"), "contents");
  fs::copy(folder / ("binaries/" + sha256("a")), folder / ("binaries/" + sha256("b")));
  EXPECT_EQ(cache.read(kShelf, sha256("a")), "contents");
  EXPECT_FALSE(cache.read(kShelf, sha256("b")));
}

// What a Mock was asked to do. A build lasts until `company` of them have run at once.
struct Log {
  std::string fingerprint = "mock 1.0 -O2";
  int company = 1;
  std::mutex mutex;
  std::condition_variable changed;
  int running = 0;
  int most_running = 0;
  std::vector<std::string> built;
};

class Mock final : public Toolchain {
 public:
  explicit Mock(Log& log) : log_(log) {}
  std::string description() const override { return "mock"; }
  std::string fingerprint(const Target& /*target*/) const override { return log_.fingerprint; }
  std::string library_path() const override { return "libmock.so"; }
  int64_t memory_per_build() const override { return 100; }

  std::string build(const std::string& source, const Target& /*target*/) const override {
    if (source == "bad") fail("no good");
    std::unique_lock lock(log_.mutex);
    log_.built.push_back(source);
    log_.most_running = std::max(log_.most_running, ++log_.running);
    log_.changed.notify_all();
    log_.changed.wait(lock, [&] { return log_.most_running >= log_.company; });
    // Leaves room for one that shouldn't start to do so.
    log_.changed.wait_for(lock, std::chrono::milliseconds(5), [&] { return log_.most_running > log_.company; });
    --log_.running;
    return "image of " + source;
  }

 private:
  Log& log_;
};

class Building : public testing::Test {
 protected:
  // Returns how many it built, as a new compile would.
  int64_t build(const std::vector<std::string>& texts, std::string_view target = "sm_90") {
    std::vector<KernelSource> sources;
    std::vector<const KernelSource*> pointers;
    for (const std::string& text : texts) sources.push_back({.text = text});
    for (const KernelSource& source : sources) pointers.push_back(&source);
    const Reporter reporter{.on_note = [&](std::string_view note) { notes.emplace_back(note); }};
    KernelBuilder builder(target_named(target), resources, cache, reporter);
    builder.build(pointers);
    builder.build(pointers);  // which must repeat nothing
    for (const KernelSource& source : sources) EXPECT_EQ(builder.image(source), "image of " + source.text);
    return builder.kernels_compiled();
  }

  TemporaryFolder folder;
  Cache cache{folder.path(), 1 << 20};
  Log log;
  std::vector<std::string> notes;
  std::vector<EmbeddedFile> headers{
      {"k/outer.h", "#  include \"inner.h\""}, {"k/inner.h", "#include <k/outer.h>"}, {"k/apart.h", ""}};
  BuildResources resources{1, 1000, [this](ToolchainKind) { return std::make_unique<Mock>(log); }, headers};
};

TEST_F(Building, DoesEachSourceOnceAndInOrder) {
  EXPECT_EQ(build({"b", "a", "b"}), 2);
  EXPECT_EQ(build({"a", "c"}), 1);
  EXPECT_EQ(log.built, std::vector<std::string>({"b", "a", "c"}));
}

TEST_F(Building, StartsTheLongestFirst) {
  const KernelSource quick{.text = "quick"};
  const KernelSource slow{.text = "slow", .build_seconds = 7};
  const KernelSource slowest{.text = "slowest", .build_seconds = 45};
  const Reporter silent;
  KernelBuilder(target_named("sm_90"), resources, cache, silent).build(std::vector{&slow, &quick, &slowest});
  EXPECT_EQ(log.built, std::vector<std::string>({"slowest", "slow", "quick"}));
}

TEST_F(Building, IsKeyedOnTheCompilerItsFlagsTheTargetAndIncludedHeaders) {
  const std::string source = "#include \"k/outer.h\"";
  EXPECT_EQ(build({source}), 1);
  headers[2].text = "edited";
  EXPECT_EQ(build({source}), 0);
  headers[1].text = "edited";
  EXPECT_EQ(build({source}), 1);
  EXPECT_EQ(build({source}, "sm_80"), 1);
  for (const char* fingerprint : {"mock 1.1 -O2", "mock 1.1 -O3"}) {
    log.fingerprint = fingerprint;
    EXPECT_EQ(build({source}), 1);
  }
}

TEST_F(Building, RunsAsManyAtOnceAsMemoryAllows) {
  resources.jobs = 8;
  resources.memory_bytes = 10;
  build({"x", "y", "z"});
  EXPECT_EQ(log.most_running, 1);
  resources.memory_bytes = 350;
  log.company = 3;
  build({"a", "b", "c", "d", "e", "f", "g", "h"});
  EXPECT_EQ(log.most_running, 3);
}

TEST_F(Building, StartsWithoutWaiting) {
  resources.jobs = 2;
  log.company = 2;  // so the first can't end before the second has started
  const KernelSource first{.text = "first"};
  const KernelSource second{.text = "second"};
  const Reporter silent;
  KernelBuilder builder(target_named("sm_90"), resources, cache, silent);
  builder.start(std::vector{&first});
  EXPECT_TRUE(builder.report_if_busy());
  builder.build(std::vector{&second, &first});
  EXPECT_FALSE(builder.report_if_busy());
  EXPECT_EQ(builder.image(first), "image of first");
  EXPECT_EQ(builder.kernels_compiled(), 2);
}

class BuildingInWorkers : public Building {
 protected:
  void TearDown() override { unsetenv("BRAZE_WORKER"); }

  // Each of five threads gets one source, and two of those threads have a worker.
  void build_with(const std::string& worker) {
    setenv("BRAZE_WORKER", worker.c_str(), 1);
    resources.is_beside_worker = true;
    resources.jobs = log.company = 5;
    build({"a", "b", "c", "d", "e"});
  }
};

TEST_F(BuildingInWorkers, SaysOnceThatAWorkerDied) {
  const std::string greeting = worker_greeting();
  const size_t length = greeting.size();
  write_file(folder / "worker.greeting", std::string(reinterpret_cast<const char*>(&length), sizeof length) + greeting);
  write_file(folder / "worker", "#!/bin/sh\ncat \"$0.greeting\" >&0\nkill -KILL $$\n", 0700);
  build_with(folder / "worker");
  EXPECT_EQ(notes,
            std::vector<std::string>{"a kernel is built in the compiler's own process, since a worker died (Killed)."});
}

TEST_F(BuildingInWorkers, SaysOnceThatAWorkerCannotStart) {
  build_with("/no/such/worker");
  ASSERT_EQ(notes.size(), 1);
  EXPECT_NE(notes[0].find("since a worker can't start: BRAZE_WORKER"), std::string::npos) << notes[0];
}

TEST(NvrtcProcess, BuildsWhatThisProcessDoes) {
  std::unique_ptr<Toolchain> nvrtc;
  try {
    nvrtc = find_toolchain(ToolchainKind::kNvrtc);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  const Target& target = target_named("sm_90");
  const std::string source =
      "#include \"braze/backends/native/kernels/common/platform.cuh\"\n"
      "extern \"C\" __global__ void kernel(float* x) { *x = braze::fast_exp2(*x); }";
  NvrtcProcess process([](const std::string& why) { ADD_FAILURE() << why; });
  EXPECT_TRUE(fails_with([&] { process.build(*nvrtc, "no_such_type x;", target); }, {"NVRTC rejects", "no_such_type"}));
  EXPECT_EQ(process.build(*nvrtc, source, target), nvrtc->build(source, target));
}

TEST_F(Building, GoesOnPastAFailure) {
  EXPECT_TRUE(fails_with([&] { build({"bad", "good"}); }, {"no good"}));
  EXPECT_EQ(build({"good"}), 0);
}

}  // namespace
}  // namespace braze
