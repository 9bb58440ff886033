#include "support/fails_with.h"
#include "tuner/planted.h"

namespace braze {
namespace {

// The CPU's own kernel for any region, under two names.
std::vector<Candidate> propose_twins(const Region& region, const Workload& workload) {
  std::vector<Candidate> twins(2, propose_cpu(region, workload).front());
  twins[1].name = "twin";
  return twins;
}
constexpr Backend kTwins{.name = "twins", .propose = propose_twins};

// The host's compiler, as if it were another version or had other flags.
class OtherCompiler final : public Toolchain {
 public:
  std::string description() const override { return "other"; }
  std::string fingerprint(const Target& /*target*/) const override { return "other"; }
  std::string build(const std::string& source, const Target& target) const override {
    return real_->build(source, target);
  }

 private:
  std::unique_ptr<Toolchain> real_ = find_host_compiler();
};
std::unique_ptr<Toolchain> find_other_compiler(ToolchainKind /*kind*/) { return std::make_unique<OtherCompiler>(); }

TEST(Timings, AreKeyedOnTheWorkAndNotOnNames) {
  Machine machine;
  machine.options.backends = {&kTwins};
  EXPECT_EQ(machine.run().candidates_measured, 2);
  EXPECT_EQ(machine.run({.symbol = "tokens", .name = "other"}).candidates_measured, 0);
  EXPECT_EQ(machine.run({}, 1001).candidates_measured, 2);
  EXPECT_EQ(machine.run({.dtype = DType::kF16}).candidates_measured, 2);
  EXPECT_EQ(machine.run({.function = Function::kTanh}).candidates_measured, 2);
  EXPECT_EQ(machine.run({.is_reversed = true}).candidates_measured, 2);
  EXPECT_EQ(machine.run().candidates_measured, 0);
}

TEST(Timings, AreKeyedOnTheGpuTheToolsAndTheHeaders) {
  Machine machine;
  machine.options.backends = {&kTwins};
  EXPECT_EQ(machine.run().candidates_measured, 2);
  machine.options.device.processor.name = "Model B";
  EXPECT_EQ(machine.run().candidates_measured, 2);
  machine.options.device.libraries = "libraries 2";
  EXPECT_EQ(machine.run().candidates_measured, 2);
  machine.resources.find_toolchain = find_other_compiler;
  EXPECT_EQ(machine.run().candidates_measured, 2);

  std::vector<EmbeddedFile> headers(embedded_files().begin(), embedded_files().end());
  machine.resources.headers = headers;
  const auto edit = [&](std::string_view name) {
    std::ranges::find_if(headers, [&](const EmbeddedFile& file) { return file.name == name; })->text = "// edited";
  };
  edit("braze/backends/cpu/kernels/attention.h");
  EXPECT_EQ(machine.run().candidates_measured, 0);
  edit("braze/support/half.h");
  EXPECT_EQ(machine.run().candidates_measured, 2);
}

TEST(Timings, ADamagedEntryIsMeasuredAgain) {
  plants = {{"slow", kSlow}, {"quick", kRight}};
  Machine machine;
  machine.run();
  const std::string path =
      machine.folder / ("cache/timings/" + machine.cache.entries(Cache::Shelf::kTimings).at(0).key);
  std::string text = read_file(path, "");
  write_file(path, text.insert(text.find("\"microseconds\":") + 15, "9"));
  EXPECT_TRUE(timed_processors(machine.cache).empty());
  EXPECT_EQ(machine.run().candidates_measured, 2);
  EXPECT_EQ(machine.run().candidates_measured, 0);
}

TEST(Timings, TuneABuildOnAMachineThatCannotMeasure) {
  plants = {{"wrong", kWrong, 4}, {"slow", kSlow, 5}, {"quick", kRight, 10}};
  Machine with_gpu;
  with_gpu.run();
  const std::string file = with_gpu.folder / "timings.json";
  EXPECT_EQ(export_timings(with_gpu.cache, file), 1);

  Machine without;
  without.options.device = {.processor = with_gpu.options.device.processor};
  without.options.require_tuned = true;
  without.resources.find_toolchain = find_other_compiler;
  EXPECT_TRUE(fails_with([&] { without.run(); }, {"--require-tuned", "'negate' at n=1000", "Model A"}));
  EXPECT_EQ(import_timings(without.cache, file), 1);
  const Machine::Run run = without.run();
  EXPECT_EQ(run.winner(), "quick");
  EXPECT_EQ(run.candidate("wrong").outcome, CandidateSummary::Outcome::kDropped);
  EXPECT_EQ(run.kernels_compiled, 1);
  EXPECT_EQ(run.candidates_measured, 0);

  plants.push_back({"new", "y[i] = 0 - x[i];"});
  EXPECT_TRUE(has(without.run().notes, "lacks the timings of 1 more"));
}

TEST(Timings, OfAKernelThatHasChangedSinceTheExportAreTakenAnew) {
  plants = {{"same", kSlow}, {"changed", kWrong}};
  Machine before;
  EXPECT_EQ(before.run().winner(), "same");
  export_timings(before.cache, before.folder / "timings.json");

  plants.back().statement = kRight;
  Machine after;
  import_timings(after.cache, before.folder / "timings.json");
  const Machine::Run run = after.run();
  EXPECT_EQ(run.candidates_measured, 1);
  EXPECT_EQ(run.candidate("changed").outcome, CandidateSummary::Outcome::kMeasured);
}

TEST(Timings, AreReadAsTheFirstReleaseExportedThem) {
  const std::string work(64, 'a');
  const std::string gemm(64, 'b');
  const std::string wrong(64, 'c');
  Machine machine;
  write_file(machine.folder / "timings.json", R"({"format": "braze-timings", "version": 1, "races": [
      {"gpu": "Model A", "target": "sm_90", "work": ")" +
                                                  work + R"(", "candidates": {
        ")" + gemm + R"(": {"name": "cublaslt gemm", "tools": "t", "microseconds": 2.5,
                             "algorithms": [{"words": [1, -2], "library_version": 130000}]},
        ")" + wrong + R"(": {"name": "native matmul", "tools": "t", "dropped": "is wrong"}}}]})");
  EXPECT_EQ(import_timings(machine.cache, machine.folder / "timings.json"), 1);
  const Records records = load_timings(machine.cache, {"Model A", "sm_90"}, work);
  EXPECT_EQ(records.at(gemm).name, "cublaslt gemm");
  EXPECT_EQ(records.at(gemm).measurement.microseconds, 2.5);
  EXPECT_EQ(records.at(gemm).measurement.algorithms.at(0).words, (std::vector<int64_t>{1, -2}));
  EXPECT_EQ(records.at(wrong).measurement.why_dropped, "is wrong");
}

TEST(Timings, KeepTheirAlgorithmsWhole) {
  const Processor gpu{"Model A", "sm_90"};
  const std::string digest(64, 'a');
  const std::vector<int64_t> words{INT64_MIN, -1, INT64_MAX - 1};
  Machine from;
  Machine to;
  store_timings(from.cache, gpu, digest,
                {{digest, {"gemm", "tools", {1.5, {{.words = words, .library_version = 7}}}}}});
  export_timings(from.cache, from.folder / "timings.json");
  import_timings(to.cache, from.folder / "timings.json");
  const Measurement measurement = load_timings(to.cache, gpu, digest).at(digest).measurement;
  EXPECT_EQ(measurement.algorithms.at(0).words, words);
  EXPECT_EQ(measurement.algorithms.at(0).library_version, 7);
}

TEST(Timings, TroubleWithTheMachineIsNotHeldAgainstACandidate) {
  EXPECT_FALSE(dropped_for("failed to build", "nvcc said:\nkilled by signal 9").is_lasting);
  EXPECT_FALSE(dropped_for("failed to run", "CUDA failed: CUDA_ERROR_OUT_OF_MEMORY, out of memory").is_lasting);
  const Measurement rejected = dropped_for("failed to build", "internal error:\nk.cu(3): error: no such name\n  x;");
  EXPECT_TRUE(rejected.is_lasting);
  EXPECT_EQ(rejected.why_dropped, "failed to build (error: no such name)");
}

}  // namespace
}  // namespace braze
