#include <algorithm>
#include <map>

#include "braze/plan/arena.h"
#include "braze/plan/inspect.h"
#include "braze/plan/language_model.h"
#include "braze/plan/schema.h"
#include "braze/support/text.h"

namespace braze {
namespace {

struct Repeats {
  size_t period = 0;
  size_t count = 0;
};

// Of the launches just before `start`: the most that repeat from there on, at least twice.
Repeats repeats_from(std::span<const Launch> launches, size_t start) {
  const auto are_alike = [](const Launch& a, const Launch& b) {
    return a.name == b.name && a.backend == b.backend && a.reason == b.reason && a.flops == b.flops;
  };
  Repeats best;
  const auto rest = launches.subspan(start);
  for (size_t period = 1; period <= start; ++period) {
    const auto alike = std::ranges::mismatch(rest, launches.subspan(start - period), are_alike).in1 - rest.begin();
    const size_t count = static_cast<size_t>(alike) / period;
    if (count >= 2 && period * count > best.period * best.count) best = {period, count};
  }
  return best;
}

class Report {
 public:
  explicit Report(const Plan& plan) : plan_(plan) {}

  std::string finish() {
    add_summary();
    if (plan_.language_model) add_language_model(*plan_.language_model);
    for (const EntryPoint& entry : plan_.entry_points) add_entry_point(entry);
    return std::move(text_);
  }

 private:
  // Whole lines are made printable, so that no name can be missed.
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += printable(fmt::format(format, std::forward<Args>(args)...)) + "\n";
  }

  void add_summary() {
    std::vector<std::string> needs = plan_.requirements.libraries;
    if (const int version = plan_.requirements.driver_version; version != 0) {
      needs.insert(needs.begin(), "a driver for CUDA " + cuda_version_text(version));
    }
    if (!plan_.requirements.machine.empty()) needs.push_back(plan_.requirements.machine);
    int64_t kernel_bytes = 0;
    for (const Kernel& kernel : plan_.kernels) kernel_bytes += std::ssize(kernel.image);
    line("target     {}", plan_.target);
    line("precision  {}", plan_.precision);
    line("requires   {}", needs.empty() ? "nothing" : join(needs));
    line("weights    {}, {}", plan_.weights.size(), format_bytes(weight_bytes(plan_)));
    line("kernels    {}, {}", plan_.kernels.size(), format_bytes(kernel_bytes));
  }

  void add_language_model(const LanguageModel& model) {
    const int64_t sequences = usual_sequences(model);
    const GenerationMemory memory(plan_, sequences, model.max_context);
    line("model      {}, with a vocabulary of {}", model.architecture, model.vocabulary);
    line("stop ids   {}", model.stop_ids.empty() ? "none" : join(model.stop_ids));
    line("files      {}", model.files.empty() ? "none" : join(model.files, ", ", std::mem_fn(&Attachment::name)));
    line("KV cache   {}, for {} sequence{} of {} tokens", format_bytes(memory.cache), sequences,
         sequences == 1 ? "" : "s", model.max_context);
    line("memory     {}: the weights, the KV cache, and {} to work in",
         format_bytes(weight_bytes(plan_) + memory.cache + memory.working), format_bytes(memory.working));
  }

  void add_entry_point(const EntryPoint& entry) {
    line("");
    line("entry point {}", entry.name);
    for (const Port& port : entry.inputs) line("  input   {}: {}", port.name, to_string(port.type));
    for (const Port& port : entry.outputs) line("  output  {}: {}", port.name, to_string(port.type));
    for (const SymbolInfo& symbol : entry.symbols) {
      const std::string& reason = symbol.max_reason.empty() ? symbol.min_reason : symbol.max_reason;
      line("  symbol  {}: {} {}{}", symbol.name, symbol.bounds.min,
           symbol.bounds.max == kMaxExtent ? "or more" : fmt::format("to {}", symbol.bounds.max),
           reason.empty() ? "" : " (" + reason + ")");
    }
    for (const ShapeCheck& check : entry.checks) {
      line("  check   {} {} {} ({})", check.left, enumerator_name(check.relation), check.right, check.reason);
    }
    for (const Bucket& bucket : entry.buckets) {
      line("");
      line("  bucket for {}: {} launches, and an arena of {}{}",
           bucket.max_rows             ? fmt::format("{} <= {}", entry.rows, *bucket.max_rows)
           : entry.buckets.size() == 1 ? "every shape"
                                       : "larger shapes",
           bucket.launches.size(), format_bytes(plan_arena(bucket, bucket.typical).bytes),
           bucket.typical.empty() ? "" : " at " + to_string(bucket.typical));
      tables_.clear();
      add_launches(bucket.launches);
    }
  }

  // A language model has many buckets of many layers, so a run of launches is shown once, however often it repeats.
  void add_launches(std::span<const Launch> launches) {
    for (size_t i = 0; i < launches.size();) {
      const auto [period, count] = plan_.language_model ? repeats_from(launches, i) : Repeats();
      if (count == 0) {
        add_launch(i, launches[i]);
        ++i;
        continue;
      }
      line("  {:>4}  to {}: as {} to {}, {} more times", i, i + period * count - 1, i - period, i - 1, count);
      i += period * count;
    }
  }

  void add_launch(size_t position, const Launch& launch) {
    constexpr size_t kNodesShown = 4;
    const auto shown = std::span(launch.nodes).first(std::min(launch.nodes.size(), kNodesShown));
    const size_t hidden = launch.nodes.size() - shown.size();
    line("  {:>4}  {} [{}]", position, launch.name, launch.backend);
    if (!shown.empty()) {
      line("          nodes   {}{}", join(shown, ", ", [&](int node) { return plan_.source_nodes[node]; }),
           hidden == 0 ? "" : fmt::format(" and {} more", hidden));
    }
    if (!launch.reason.empty()) line("          why     {}", launch.reason);
    // Layers repeat their regions, and with them a table that is long.
    if (launch.candidates.size() < 2) return;
    const std::string table = join(launch.candidates, "\n", describe);
    const auto [shown_at, is_new] = tables_.try_emplace(table, position);
    if (!is_new) return line("          rivals  as for launch {}", shown_at->second);
    for (const CandidateSummary& candidate : launch.candidates)
      line("          {:<7} {}", &candidate == launch.candidates.data() ? "rivals" : "", describe(candidate));
  }

  static std::string describe(const CandidateSummary& candidate) {
    const std::string name = fmt::format("{} [{}]", candidate.name, candidate.backend);
    if (candidate.outcome == CandidateSummary::Outcome::kDropped)
      return fmt::format("{:12} dropped    {}: it {}", "", name, candidate.note);
    return fmt::format("{:9.2f} us {:<10} {}", candidate.microseconds, enumerator_name(candidate.outcome), name);
  }

  const Plan& plan_;
  std::string text_;
  std::map<std::string, size_t> tables_;  // of this bucket's candidates, and the launch that shows each
};

}  // namespace

std::string inspect_as_text(const Plan& plan) { return Report(plan).finish(); }

std::string to_string(const SymbolValues& values) {
  return join(values, ", ", [](const auto& pair) { return fmt::format("{}={}", printable(pair.first), pair.second); });
}

std::string cuda_version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

}  // namespace braze
