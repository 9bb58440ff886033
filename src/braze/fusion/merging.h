// What the rewrites that merge a region into its only reader share.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "braze/fusion/fusion.h"

namespace braze {

// A region that stores one tensor, and the one region that reads it. The tensor is no output.
struct Link {
  const BoundRegion& writer;
  const BoundRegion& reader;
  int tensor = 0;

  const Instruction& store() const { return writer.region.body[stores_of(writer.region.body).front()]; }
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
  bool (Region::*is_writer)() const;
  bool (Region::*is_reader)() const;
  std::function<std::optional<std::string>(const Link&)> why_not;
  std::function<BoundRegion(const Link&)> merge;
};

// Each merged region runs where its reader did. The refusals are those of regions that a reader of the rule's kind
// reads.
FusedGraph merge_links(const Graph& graph, FusedGraph fused, const MergeRule& rule);

}  // namespace braze
