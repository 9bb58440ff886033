#include "braze/backends/codegen/horizontal_writer.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "braze/support/text.h"

namespace braze {
namespace {

// CUDA's parameter space. The same arguments in more launches would cost no less to send.
constexpr size_t kMaxArguments = 32764 / sizeof(int64_t);
// A kernel builds on one core, and has the registers of its greediest kind.
constexpr size_t kMaxKinds = 32;
// Each member's first block is a sum over the members before it.
constexpr size_t kMaxSymbolicTerms = 32;

// A member, with its buffers and fault sites numbered as the fusion's are.
struct Part {
  int member = 0;
  int kind = 0;
  PlannedLaunch launch;

  const KernelCall& call() const { return std::get<KernelCall>(launch.call); }
};

std::vector<Part> parts_by_kind(const Region& fusion, const MemberWriter& write_member) {
  std::vector<Part> parts;
  std::unordered_map<std::string, int> kinds;
  int first_site = 0;
  for (const auto& [region, buffers] : std::get<HorizontalFusion>(fusion.kind).members) {
    KernelWriter writer(region, KernelWriter::Role::kMember);
    PlannedLaunch launch = write_member(writer);
    for (Argument& argument : std::get<KernelCall>(launch.call).arguments) {
      if (auto* address = std::get_if<BufferRef>(&argument)) address->buffer = buffers[address->buffer];
      if (auto* slot = std::get_if<FaultSlot>(&argument)) slot->site += first_site;
    }
    for (int& buffer : launch.reads) buffer = buffers[buffer];
    for (int& buffer : launch.writes) buffer = buffers[buffer];
    first_site += static_cast<int>(region.fault_sites.size());
    const auto kind = kinds.try_emplace(launch.source->text, static_cast<int>(kinds.size()));
    parts.push_back({static_cast<int>(parts.size()), kind.first->second, std::move(launch)});
  }
  std::ranges::stable_sort(parts, {}, &Part::kind);
  return parts;
}

// If the column holds numbers that are evenly spaced, or all the same.
std::optional<Dim> step_of(std::span<const Argument> column) {
  if (!std::holds_alternative<Dim>(column[0])) return std::nullopt;
  const auto rise = [&](size_t row) { return std::get<Dim>(column[row]) - std::get<Dim>(column[row - 1]); };
  try {
    const Dim step = column.size() > 1 ? rise(1) : 0;
    for (size_t row = 2; row < column.size(); ++row) {
      if (rise(row) != step) return std::nullopt;
    }
    return step;
  } catch (const Error&) {
    return std::nullopt;  // the step overflows
  }
}

// The kernel's arguments. Each is sent at every launch, so a column is spelled out only if it has no formula.
class Table {
 public:
  explicit Table(const Region& fusion) : fusion_(fusion) {}

  const std::string& fields() const { return fields_; }
  const std::vector<Argument>& arguments() const { return arguments_; }

  // C expressions: for a number, and for the entry of `column` in row `place.member`.
  std::string number(Dim value) { return value.is_constant() ? integer_literal(value.value()) : single(value); }
  std::string entry(std::span<const Argument> column) {
    if (const std::optional<Dim> step = step_of(column)) {
      const std::string first = number(std::get<Dim>(column[0]));
      return step == 0 ? first : fmt::format("{} + place.member * {}", first, number(*step));
    }
    const auto is_first = [&](const Argument& other) { return key_of(other) == key_of(column[0]); };
    return std::ranges::all_of(column, is_first) ? single(column[0]) : array(column) + "[place.member]";
  }
  // The name of a field that holds the whole column.
  std::string array(std::span<const Argument> column) { return field(column, fmt::format("[{}]", column.size())); }

 private:
  // Equal just when the arguments are.
  using Key = std::pair<size_t, size_t>;
  Key key_of(const Argument& argument) {
    if (const auto* address = std::get_if<BufferRef>(&argument)) return {argument.index(), address->buffer};
    if (const auto* slot = std::get_if<FaultSlot>(&argument)) return {argument.index(), slot->site};
    return {argument.index(), numbers_.try_emplace(std::get<Dim>(argument), numbers_.size()).first->second};
  }

  std::string single(const Argument& argument) { return field({&argument, 1}, ""); }

  std::string field(std::span<const Argument> values, const std::string& extent) {
    std::vector<Key> keys;
    for (const Argument& value : values) keys.push_back(key_of(value));
    const auto [known, is_new] = names_.try_emplace({extent, std::move(keys)}, fmt::format("a{}", names_.size()));
    if (is_new) {
      fields_ += fmt::format("  {} {}{};\n", type_of(values[0]), known->second, extent);
      arguments_.insert(arguments_.end(), values.begin(), values.end());
    }
    return known->second;
  }

  std::string type_of(const Argument& argument) const {
    const auto* address = std::get_if<BufferRef>(&argument);
    if (address != nullptr) return fmt::format("{}*", name_of(fusion_.buffers[address->buffer].type.dtype));
    return std::holds_alternative<FaultSlot>(argument) ? "i64*" : "i64";
  }

  const Region& fusion_;
  std::unordered_map<Dim, size_t> numbers_;
  std::map<std::pair<std::string, std::vector<Key>>, std::string> names_;  // by extent and contents
  std::string fields_;
  std::vector<Argument> arguments_;
};

// One kernel, for parts that are in order of kind.
class HorizontalWriter {
 public:
  HorizontalWriter(const Region& fusion, std::span<const Part> parts) : parts_(parts), table_(fusion) {}

  // Nothing if they are too much for one.
  std::optional<PlannedLaunch> write(const ConfigText& config) {
    if (parts_.size() > kMaxArguments) return std::nullopt;  // each writes a buffer of its own
    for (size_t i = 0; i < parts_.size(); ++i) {
      if (i == 0 || parts_[i].kind != parts_[i - 1].kind) kinds_.push_back(i);
      starts_.push_back(starts_.back() + parts_[i].call().blocks);
      if (kinds_.size() > kMaxKinds || (i > 0 && starts_.back().terms().size() > kMaxSymbolicTerms))
        return std::nullopt;
    }
    const size_t count = kinds_.size();
    kinds_.push_back(parts_.size());
    std::string definitions;
    std::string functions;
    for (size_t kind = 0; kind < count; ++kind) {
      definitions += fmt::format("namespace kind{} {{\n{}}}\n\n", kind, parts_[kinds_[kind]].launch.source->text);
      functions += runner(kind);
    }
    functions += fmt::format("  BRAZE_FN void operator()(i64 block) const {{\n{}  }}\n", search(0, count, "    "));
    if (table_.arguments().size() > kMaxArguments) return std::nullopt;
    definitions += fmt::format("struct Region {{\n{}\n{}}};\n", table_.fields(), functions);
    return launch(kernel_source(parts_[0].launch.source->toolchain, config, definitions));
  }

 private:
  // Finds which member of the kind a block belongs to, fills in that member's Region, and runs the skeleton.
  std::string runner(size_t kind) {
    const size_t first = kinds_[kind];
    const std::span<const Part> alike = parts_.subspan(first, kinds_[kind + 1] - first);
    std::vector<Argument> starts;
    for (size_t i = 0; i <= alike.size(); ++i) starts.emplace_back(starts_[first + i]);
    const std::optional<Dim> each = step_of(starts);
    starts.pop_back();
    std::string place;
    if (each) {
      place = starts_[first] == 0 ? "block" : "block - " + table_.number(starts_[first]);
      place = alike.size() == 1 ? fmt::format("{{0, {}}}", place)
                                : fmt::format("place_among_equals({}, {})", place, table_.number(*each));
    } else {
      place = fmt::format("place_among(block, {})", table_.array(starts));
    }
    std::vector<std::string> fields;
    for (size_t i = 0; i < alike[0].call().arguments.size(); ++i) {
      std::vector<Argument> column;
      for (const Part& part : alike) column.push_back(part.call().arguments[i]);
      fields.push_back(table_.entry(column));
    }
    return fmt::format(
        "  BRAZE_FN void run{0}(i64 block) const {{\n    const Place place = {1};\n"
        "    skeleton<kind{0}::kConfig>(kind{0}::Region{{{2}}}, place.block);\n  }}\n",
        kind, place, join(fields));
  }

  // For the kind of a block, by halves.
  std::string search(size_t first, size_t end, const std::string& indent) {
    if (end - first == 1) return fmt::format("{}return run{}(block);\n", indent, first);
    const size_t middle = (first + end) / 2;
    std::string text = fmt::format("{}if (block < {}) {{\n", indent, table_.number(starts_[kinds_[middle]]));
    text += search(first, middle, indent + "  ") + indent + "}\n";
    return text + search(middle, end, indent);
  }

  PlannedLaunch launch(KernelSource source) const {
    const KernelCall& first = parts_[0].call();
    KernelCall call{.arguments = table_.arguments(),
                    .blocks = starts_.back(),
                    .threads = first.threads,
                    .uses_pdl = first.uses_pdl};
    PlannedLaunch whole{.source = std::move(source)};
    std::set<int> reads;
    for (const Part& part : parts_) {
      BRAZE_ASSERT(part.call().threads == call.threads && part.call().cluster == 1 && part.call().scratch_bytes == 0);
      call.members.push_back({part.call().blocks, part.launch.reads, part.launch.writes});
      reads.insert(part.launch.reads.begin(), part.launch.reads.end());
      std::ranges::copy(part.launch.writes, std::back_inserter(whole.writes));
      whole.flops = whole.flops + part.launch.flops;
      whole.bytes = whole.bytes + part.launch.bytes;
      whole.members.push_back(part.member);
    }
    whole.call = std::move(call);
    whole.reads.assign(reads.begin(), reads.end());
    return whole;
  }

  std::span<const Part> parts_;
  Table table_;
  std::vector<size_t> kinds_;        // each one's first part, and then the end
  std::vector<Dim> starts_{Dim(0)};  // each part's first block, and then the end
};

void write_by_halves(const Region& fusion, const ConfigText& config, std::span<const Part> parts,
                     std::vector<PlannedLaunch>& launches) {
  if (std::optional<PlannedLaunch> launch = HorizontalWriter(fusion, parts).write(config)) {
    launches.push_back(std::move(*launch));
    return;
  }
  BRAZE_ASSERT(parts.size() > 1);
  write_by_halves(fusion, config, parts.first(parts.size() / 2), launches);
  write_by_halves(fusion, config, parts.subspan(parts.size() / 2), launches);
}

}  // namespace

std::vector<PlannedLaunch> write_horizontal(const Region& fusion, const ConfigText& config,
                                            const MemberWriter& write_member) {
  std::vector<PlannedLaunch> launches;
  write_by_halves(fusion, config, parts_by_kind(fusion, write_member), launches);
  for (size_t i = 0; launches.size() > 1 && i < launches.size(); ++i) {
    launches[i].suffix = fmt::format(" (part {} of {})", i + 1, launches.size());
  }
  return launches;
}

}  // namespace braze
