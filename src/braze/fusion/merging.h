// What the rewrites that merge a region into its first reader share.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "braze/fusion/fusion.h"

namespace braze {

// A region, a tensor that it stores, and the first region that reads any of its results.
struct Link {
  const BoundRegion& writer;
  const BoundRegion& reader;
  int tensor = 0;
  bool is_output = false;       // the tensor
  bool is_shared = false;       // that, or later regions read it too
  bool is_only_reader = false;  // of all the writer's results, none of which is an output

  const Instruction& store() const;
  // Whether an instruction of the reader loads any of the writer's results, or the tensor.
  bool loads_a_result(const Instruction& of_reader) const;
  bool is_loaded_by(const Instruction& of_reader) const {
    return of_reader.is<Load>() && reader.storages[of_reader.as<Load>()->buffer] == tensor;
  }
};

// The two regions of a link over one list of buffers, in which the tensor between them comes last.
struct JoinedRegions {
  explicit JoinedRegions(const Link& link);

  Region writer;
  Region reader;
  std::vector<int> storages;
};

// The same region over these of its tensors, in this order. It must not use the others.
BoundRegion rebound(const BoundRegion& bound, std::vector<int> storages);

// Appends `instruction`, moved to `point`, and returns its place. `new_ids` says where its operands are now.
int append_at(ScalarProgram& program, Instruction instruction, const std::vector<int>& new_ids, const Index& point);

struct MergeRule {
  std::function<bool(const Region&)> is_writer;
  std::function<bool(const Region&)> is_reader;
  std::function<std::optional<std::string>(const Link&)> why_not;
  std::function<BoundRegion(const Link&)> merge;
};

// Each merged region runs where its reader did. The refusals are those of regions that a reader of the rule's kind
// reads.
FusedGraph merge_links(const Graph& graph, FusedGraph fused, const MergeRule& rule);

}  // namespace braze
