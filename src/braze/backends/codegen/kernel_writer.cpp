#include "braze/backends/codegen/kernel_writer.h"

#include <algorithm>
#include <numeric>

#include "braze/support/text.h"

namespace braze {
namespace {

std::string config_definition(const ConfigText& config) {
  return fmt::format("\nconstexpr auto kConfig = {};\n", config.initializer);
}

}  // namespace

std::string KernelWriter::field(const std::string& declaration, const std::string& name, Argument argument) {
  if (std::ranges::count(field_names_, name) == 0) {
    field_names_.push_back(name);
    arguments_.push_back(argument);
    fields_ += fmt::format("  {} {};\n", declaration, name);
  }
  return name;
}

std::string KernelWriter::read_buffer(int buffer) {
  if (std::ranges::count(reads_, buffer) == 0) reads_.push_back(buffer);
  const std::string_view type = name_of(region_.buffers[buffer].type.dtype);
  return field(fmt::format("const {}*", type), fmt::format("in{}", buffer), BufferRef{buffer});
}

std::string KernelWriter::written_buffer(int buffer) {
  if (buffer == redirected_.first) return redirected_.second;
  if (std::ranges::count(writes_, buffer) == 0) writes_.push_back(buffer);
  const std::string_view type = name_of(region_.buffers[buffer].type.dtype);
  return field(fmt::format("{}*", type), fmt::format("out{}", buffer), BufferRef{buffer});
}

std::string KernelWriter::fault_slot(int site) { return field("i64*", fmt::format("fault{}", site), FaultSlot{site}); }

std::string KernelWriter::uniform(Dim dim) {
  if (dim.is_constant()) return integer_literal(dim.value());
  auto found = std::ranges::find(uniforms_, dim);
  if (found == uniforms_.end()) found = uniforms_.insert(found, dim);
  return field("i64", fmt::format("n{}", found - uniforms_.begin()), dim);
}

// A number that alike members may differ in. A divisor isn't one, since dividing by a constant is so much faster.
std::string KernelWriter::variable(Dim dim) {
  return role_ == Role::kMember ? field("i64", fmt::format("k{}", arguments_.size()), dim) : uniform(dim);
}

std::string KernelWriter::atom(const Atom& atom, const std::vector<int>& per_lane) {
  if (atom.kind == AtomKind::kIndex) {
    if (atom.id == kLaneVariable) return "lane";
    return fmt::format("i{}{}", atom.id, std::ranges::count(per_lane, atom.id) > 0 ? "[lane]" : "");
  }
  const std::string left = integer(atom.left, per_lane);
  if (atom.kind == AtomKind::kMin || atom.kind == AtomKind::kMax) {
    return fmt::format("op::{}<i64>({}, {})", atom.kind == AtomKind::kMin ? "min" : "max", left,
                       integer(atom.right, per_lane));
  }
  const bool is_quotient = atom.kind == AtomKind::kFloorDiv;
  if (atom.left.bounds().min < 0 || atom.right.bounds().min < 0 || atom.right.has_index()) {
    return fmt::format("op::floor_{}({}, {})", is_quotient ? "div" : "mod", left, integer(atom.right, per_lane));
  }
  // Unsigned division is cheaper. A divisor is 0 only for an empty tensor, whose offsets are computed but never used.
  return fmt::format("i64(u64({}) {} u64({}))", left, is_quotient ? '/' : '%', uniform(max(atom.right, 1)));
}

std::string KernelWriter::integer(Dim dim, const std::vector<int>& per_lane) {
  std::vector<std::pair<std::vector<const Atom*>, Dim>> strides;
  Dim base = dim.offset();
  for (const Term& term : dim.terms()) {
    Term stride{term.coefficient, {}};
    std::vector<const Atom*> position;
    for (const Atom* factor : term.atoms) (factor->has_index ? position : stride.atoms).push_back(factor);
    const auto known = std::ranges::find(strides, position, &decltype(strides)::value_type::first);
    Dim& total = position.empty()         ? base
                 : known != strides.end() ? known->second
                                          : strides.emplace_back(position, 0).second;
    total = total + to_dim(stride);
  }
  std::vector<std::string> parts;
  for (const auto& [position, stride] : strides) {
    parts.push_back(join(position, " * ", [&](const Atom* factor) { return atom(*factor, per_lane); }));
    if (stride != 1) parts.back() += " * " + variable(stride);
  }
  if (base != 0 || parts.empty() || role_ == Role::kMember) parts.push_back(variable(base));
  return join(parts, " + ");
}

void KernelWriter::add_size(std::string_view name, Dim value) {
  members_ += fmt::format("  BRAZE_FN i64 {}() const {{ return {}; }}\n", name, variable(value));
}

void KernelWriter::add_pointer(std::string_view name, std::string_view buffer) {
  members_ += fmt::format("  BRAZE_FN auto* {}() const {{ return {}; }}\n", name, buffer);
}

size_t KernelWriter::add_flag(const std::string& name) {
  members_ += fmt::format("  BRAZE_FN bool {}() const {{ return {} != 0; }}\n", name, field("i64", name + "_", Dim(0)));
  return arguments_.size() - 1;
}

PlannedLaunch KernelWriter::finish(ToolchainKind toolchain, const ConfigText& config, KernelCall call) const {
  const std::string region = fmt::format("struct Region {{\n{}\n{}}};\n", fields_, members_);
  KernelSource source = role_ == Role::kMember
                            ? KernelSource{toolchain, config.skeleton.name, region + config_definition(config)}
                            : kernel_source(toolchain, config, region, !call.tensor_maps.empty());
  call.arguments = arguments_;
  PlannedLaunch launch{.call = std::move(call),
                       .source = std::move(source),
                       .reads = reads_,
                       .writes = writes_,
                       .instructions = std::vector<int>(region_.body.size()),
                       .flops = region_.flops(),
                       .bytes = region_.bytes()};
  std::iota(launch.instructions.begin(), launch.instructions.end(), 0);
  return launch;
}

std::string integer_literal(int64_t value) {
  if (value == INT64_MIN) return "i64(u64(1) << 63)";
  return fmt::format(value < 0 ? fmt::runtime("({}LL)") : fmt::runtime("{}LL"), value);
}

KernelSource kernel_source(ToolchainKind toolchain, const ConfigText& config, std::string_view definitions,
                           bool has_tensor_maps) {
  KernelSource source{toolchain, config.skeleton.name};
  // For NVIDIA's profilers, which show it.
  if (toolchain == ToolchainKind::kNvrtc) source.symbol = "braze_" + source.skeleton;
  source.text =
      fmt::format("#include \"braze/backends/{}\"\n\nnamespace braze {{\n\n{}{}\n{}({})\n\n}}  // namespace braze\n",
                  config.skeleton.header, definitions, config_definition(config),
                  has_tensor_maps ? "BRAZE_KERNEL_WITH_MAPS" : "BRAZE_KERNEL", source.symbol);
  return source;
}

}  // namespace braze
