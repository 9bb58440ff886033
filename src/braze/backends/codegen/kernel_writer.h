// Assembles one kernel's source: an include of its skeleton, a `Region` struct whose fields are the launch's arguments
// and whose members are the generated functors, and the skeleton's config, `kConfig`.
//
// Buffers and sizes get numbered names, so nothing that a user typed reaches the source, and regions that differ only
// in their symbols share a kernel.
#pragma once

#include <string>
#include <vector>

#include "braze/backends/backend.h"
#include "braze/backends/codegen/config_text.h"

namespace braze {

// The index variable that stands for an element's place within a vector.
constexpr int kLaneVariable = 3;

class KernelWriter {
 public:
  // The source of a horizontal fusion's member is its Region and its config alone, and each of its offsets, strides and
  // sizes is an argument, so that members which differ only in those have one source.
  enum class Role : uint8_t { kKernel, kMember };

  explicit KernelWriter(const Region& region, Role role = Role::kKernel) : region_(region), role_(role) {}

  const Region& region() const { return region_; }

  // C expressions. Each adds the arguments that it needs.
  std::string read_buffer(int buffer);
  std::string written_buffer(int buffer);
  std::string fault_slot(int site);
  // From now on, stores to this buffer go to `pointer`, which is no argument.
  void redirect(int buffer, std::string pointer) { redirected_ = {buffer, std::move(pointer)}; }
  // Index i is `i<i>`, but for the lane and for the variables in `per_lane`, which are arrays. Whatever has no index is
  // computed on the host.
  std::string integer(Dim dim, const std::vector<int>& per_lane = {});

  void add_member(const std::string& text) { members_ += text; }
  // `i64 name() const`
  void add_size(std::string_view name, Dim value);
  // `auto* name() const`, for what read_buffer or written_buffer gave
  void add_pointer(std::string_view name, std::string_view buffer);

  // `bool name() const`, for an argument that is 0 unless the assembler sets it. Returns its position.
  size_t add_flag(const std::string& name);

  // The launch covers the whole region.
  PlannedLaunch finish(ToolchainKind toolchain, const ConfigText& config, KernelCall call) const;

 private:
  std::string field(const std::string& declaration, const std::string& name, Argument argument);
  std::string uniform(Dim dim);
  std::string variable(Dim dim);
  std::string atom(const Atom& atom, const std::vector<int>& per_lane);

  const Region& region_;
  Role role_;
  std::vector<std::string> field_names_;
  std::vector<Argument> arguments_;
  std::vector<Dim> uniforms_;
  std::vector<int> reads_;
  std::vector<int> writes_;
  std::pair<int, std::string> redirected_{-1, ""};
  std::string fields_;
  std::string members_;
};

// `value` as a C expression of type i64.
std::string integer_literal(int64_t value);

// A whole source file, given the definition of `Region`.
KernelSource kernel_source(ToolchainKind toolchain, const ConfigText& config, std::string_view definitions,
                           bool has_tensor_maps = false);

}  // namespace braze
