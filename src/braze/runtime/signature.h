// Checks what a caller passes against an entry point's inputs, and works out the symbols from it.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "braze/plan/plan.h"
#include "braze/support/tensor.h"

namespace braze {

// For each port, the position of its name in `names`. Fails on a name that is unknown, repeated or missing. `role` is
// "input" or "output".
std::vector<int> match_names(std::span<const Port> ports, std::span<const std::string_view> names,
                             std::string_view role);

// The `value` of each item, matched to the ports by the item's `name`.
template <class Items, class Item, class Value>
std::vector<Value> in_port_order(std::span<const Port> ports, const Items& items, Value Item::*value,
                                 std::string_view role) {
  std::vector<std::string_view> names;
  for (const Item& item : items) names.emplace_back(item.name);
  std::vector<Value> ordered;
  for (const int position : match_names(ports, names, role)) ordered.push_back(items[position].*value);
  return ordered;
}

// The symbols that the inputs' extents imply, in the inputs' order. Fails unless they meet every bound and check.
SymbolValues bind_symbols(const EntryPoint& entry, std::span<const Extents> inputs);

// The same from values given by name. A pinned symbol may be left out.
SymbolValues bind_symbols(const EntryPoint& entry, const SymbolValues& given);

std::vector<Extents> extents_of(std::span<const Port> ports, const SymbolValues& symbols);

// `tensor` in the port's element type. Fails unless every value converts exactly.
Tensor convert_input(const Port& port, const Tensor& tensor);

const Bucket& bucket_for(const EntryPoint& entry, const SymbolValues& symbols);

}  // namespace braze
