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
  bool is_shared = false;  // the tensor is an output, or later regions read it too

  const Instruction& store() const;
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

struct MergeRule {
  std::function<bool(const Region&)> is_writer;
  std::function<bool(const Region&)> is_reader;
  std::function<std::optional<std::string>(const Link&)> why_not;
  std::function<BoundRegion(const Link&)> merge;
  // Whether the merged region can make all the writer's stores. If not, a link has its only one, and isn't shared.
  bool keeps_stores = false;
};

// Each merged region runs where its reader did. The refusals are those of regions that a reader of the rule's kind
// reads.
FusedGraph merge_links(const Graph& graph, FusedGraph fused, const MergeRule& rule);

}  // namespace braze
