// The second step of fusion: which values are computed together, and which are stored.
#pragma once

#include <string>
#include <vector>

#include "braze/fusion/fusion.h"
#include "braze/fusion/layout.h"

namespace braze {

// The values of a region that have a fixed place in its domain: each has one element for each point of the domain, at
// `offset` in memory order, or in a reduction maybe one for each row. All else that they need is computed where it is
// read, back to what is stored.
struct Group {
  Shape domain;
  Dim offset;
  ValueId root = 0;             // the anchor, or the value that a pointwise group was made for
  std::vector<ValueId> stored;  // in order
};

struct Placement {
  int group = -1;  // none for a value that is computed wherever it is read
  bool per_row = false;
  bool is_stored = false;
};

struct Grouping {
  std::vector<Group> groups;  // in an order that they can run in
  std::vector<Placement> placements;
  std::vector<std::string> refusals;
};

Grouping group_values(const LaidOutGraph& laid_out, Fusion fusion);

// The element of `value`, a member of `group`, at the group's current point.
Element own_element(const Graph& graph, const Group& group, ValueId value, bool per_row);

}  // namespace braze
