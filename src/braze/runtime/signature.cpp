#include "braze/runtime/signature.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "braze/plan/inspect.h"
#include "braze/support/text.h"

namespace braze {
namespace {

template <class Named>
std::string list_names(std::span<const Named> items) {
  return items.empty() ? "none" : join(items, ", ", [](const Named& item) { return in_quotes(item.name); });
}

std::string because(const std::string& reason) { return reason.empty() ? "" : " (" + printable(reason) + ")"; }

// What is wrong with a symbol's value, and the remedy, as the end of a sentence.
std::optional<std::string> broken_bound(const SymbolInfo& symbol, int64_t value) {
  const auto [lowest, highest] = symbol.bounds;
  if (value >= lowest && value <= highest) return std::nullopt;
  const bool above = value > highest;
  const char* relation = lowest == highest ? "exactly" : above ? "at most" : "at least";
  const int64_t limit = above ? highest : lowest;
  return fmt::format("{} must be {} {}{}. Pass an input within that limit.", in_quotes(symbol.name), relation, limit,
                     because(above ? symbol.max_reason : symbol.min_reason));
}

void run_checks(const EntryPoint& entry, const SymbolValues& symbols) {
  for (const ShapeCheck& check : entry.checks) {
    const int64_t left = check.left.evaluate(symbols);
    const int64_t right = check.right.evaluate(symbols);
    const bool is_equality = check.relation == ShapeCheck::Relation::kEqual;
    if (is_equality ? left == right : left <= right) continue;
    fail(
        "the inputs' shapes ({}) don't fit the model: {} must {} {}{}, but they are {} and {}. Pass shapes that "
        "meet this.",
        to_string(symbols), printable(check.left.str()), is_equality ? "equal" : "be at most",
        printable(check.right.str()), because(check.reason), left, right);
  }
}

class Binder {
 public:
  Binder(const EntryPoint& entry, std::span<const Extents> inputs) : entry_(entry), inputs_(inputs) {}

  SymbolValues finish() {
    for (size_t i = 0; i < inputs_.size(); ++i) check_rank(i);
    for_each_axis(&Binder::bind);
    for (const SymbolInfo& symbol : entry_.symbols) {
      if (symbol.bounds.min == symbol.bounds.max) symbols_.emplace(symbol.name, symbol.bounds.min);
    }
    for_each_axis(&Binder::check_extent);
    run_checks(entry_, symbols_);
    return std::move(symbols_);
  }

 private:
  struct Axis {
    size_t input = 0;
    size_t axis = 0;
  };

  void for_each_axis(void (Binder::*visit)(Axis)) {
    for (size_t input = 0; input < inputs_.size(); ++input) {
      for (size_t axis = 0; axis < inputs_[input].size(); ++axis) (this->*visit)({input, axis});
    }
  }

  Dim declared(Axis at) const { return entry_.inputs[at.input].type.shape[at.axis]; }
  int64_t given(Axis at) const { return inputs_[at.input][at.axis]; }
  std::string describe(Axis at) const {
    return fmt::format("axis {} of input {} is {}", at.axis, in_quotes(entry_.inputs[at.input].name), given(at));
  }

  // The symbol that is the axis's whole extent, or that was before it was pinned.
  const SymbolInfo* symbol_of(Axis at) const {
    const std::vector<std::string>& names = entry_.inputs[at.input].axis_names;
    const Atom* atom = declared(at).as_atom();
    const auto found = std::ranges::find_if(entry_.symbols, [&](const SymbolInfo& symbol) {
      if (atom != nullptr) return atom->kind == AtomKind::kSymbol && atom->name == symbol.name;
      return at.axis < names.size() && names[at.axis] == symbol.name && symbol.dim() == declared(at);
    });
    return found != entry_.symbols.end() ? &*found : nullptr;
  }

  void check_rank(size_t input) const {
    const Port& port = entry_.inputs[input];
    if (inputs_[input].size() == port.type.shape.size()) return;
    fail("input {} has shape [{}], of rank {}, but the model takes {}, of rank {}. Reshape it.", in_quotes(port.name),
         join(inputs_[input]), inputs_[input].size(), printable(to_string(port.type.shape)), port.type.rank());
  }

  void bind(Axis at) {
    const SymbolInfo* symbol = symbol_of(at);
    if (symbol == nullptr) return;
    if (const auto broken = broken_bound(*symbol, given(at))) fail("{}, but {}", describe(at), *broken);
    const Axis first = sources_.try_emplace(symbol, at).first->second;
    if (given(first) != given(at)) fail_as_unequal(first, at);
    symbols_[symbol->name] = given(at);
  }

  // The model's own name for the axis, which stays when the compiler finds that two names are for one size.
  std::string name_of_axis(Axis at) const {
    const std::vector<std::string>& names = entry_.inputs[at.input].axis_names;
    return at.axis < names.size() && !names[at.axis].empty() ? names[at.axis] : declared(at).str();
  }

  [[noreturn]] void fail_as_unequal(Axis first, Axis second) const {
    const std::string sizes = fmt::format("{}, but {}", describe(second), describe(first));
    if (name_of_axis(first) == name_of_axis(second)) {
      fail("{}, and the model has {} for both. Make them equal.", sizes, in_quotes(name_of_axis(first)));
    }
    const Axis smaller = given(first) < given(second) ? first : second;
    const std::string pin =
        fmt::format(", or to have the 1 broadcast, compile with --dim {}=1", printable(name_of_axis(smaller)));
    fail("{}, and the model was compiled for {} equal to {}, since a node combines them. Make them equal{}.", sizes,
         in_quotes(name_of_axis(second)), in_quotes(name_of_axis(first)), given(smaller) == 1 ? pin : "");
  }

  void check_extent(Axis at) {
    const int64_t wanted = declared(at).evaluate(symbols_);
    if (given(at) == wanted) return;
    fail("{}, but must be {}: its shape is [{}], and the model takes {}. Pass an input of that shape.", describe(at),
         wanted, join(inputs_[at.input]), printable(to_string(entry_.inputs[at.input].type.shape)));
  }

  const EntryPoint& entry_;
  std::span<const Extents> inputs_;
  SymbolValues symbols_;
  std::unordered_map<const SymbolInfo*, Axis> sources_;
};

// Holds every int64 and every double exactly.
long double exact_value(const Tensor& tensor, int64_t index) {
  return visit_dtype(tensor.dtype(), [&]<class T>(T) { return convert_element<long double>(tensor.data<T>()[index]); });
}

}  // namespace

std::vector<int> match_names(std::span<const Port> ports, std::span<const std::string_view> names,
                             std::string_view role) {
  std::vector<int> positions(ports.size(), -1);
  for (int i = 0; i < std::ssize(names); ++i) {
    bool known = false;
    for (size_t port = 0; port < ports.size(); ++port) {
      if (ports[port].name != names[i]) continue;
      if (positions[port] >= 0) fail("{} {} is given twice. Give it once.", role, in_quotes(names[i]));
      positions[port] = i;
      known = true;
    }
    if (!known) fail("the model has no {0} {1}. Its {0}s are: {2}.", role, in_quotes(names[i]), list_names(ports));
  }
  for (size_t port = 0; port < ports.size(); ++port) {
    if (positions[port] >= 0) continue;
    fail("{0} {1} is missing: pass it as {2}. The model's {0}s are: {3}.", role, in_quotes(ports[port].name),
         printable(to_string(ports[port].type)), list_names(ports));
  }
  return positions;
}

SymbolValues bind_symbols(const EntryPoint& entry, std::span<const Extents> inputs) {
  if (inputs.size() != entry.inputs.size()) {
    fail("{} inputs are given, but the model's are: {}.", inputs.size(), list_names<Port>(entry.inputs));
  }
  return Binder(entry, inputs).finish();
}

SymbolValues bind_symbols(const EntryPoint& entry, const SymbolValues& given) {
  for (const auto& pair : given) {
    if (std::ranges::count(entry.symbols, pair.first, &SymbolInfo::name) != 0) continue;
    fail("the model has no dimension {}. Its dimensions are: {}.", in_quotes(pair.first),
         list_names<SymbolInfo>(entry.symbols));
  }
  SymbolValues symbols = given;
  for (const SymbolInfo& symbol : entry.symbols) {
    if (symbol.bounds.min != symbol.bounds.max && !given.contains(symbol.name)) {
      fail("the dimension {} has no value. Give it one.", in_quotes(symbol.name));
    }
    const int64_t value = symbols.try_emplace(symbol.name, symbol.bounds.min).first->second;
    if (const auto broken = broken_bound(symbol, value)) fail("a dimension is given as {}, but {}", value, *broken);
  }
  run_checks(entry, symbols);
  return symbols;
}

std::vector<Extents> extents_of(std::span<const Port> ports, const SymbolValues& symbols) {
  std::vector<Extents> extents;
  for (const Port& port : ports) extents.push_back(evaluate(port.type.shape, symbols));
  return extents;
}

Tensor convert_input(const Port& port, const Tensor& tensor) {
  if (tensor.dtype() == port.type.dtype) return tensor;
  Tensor converted = tensor.cast(port.type.dtype);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const long double before = exact_value(tensor, i);
    const long double after = exact_value(converted, i);
    if (before == after || (std::isnan(before) && std::isnan(after))) continue;
    const std::string value =
        is_float(tensor.dtype()) ? fmt::format("{}", tensor.double_at(i)) : fmt::format("{:.0f}", before);
    fail(
        "input {0} is {1}, but the model takes {2}, and element {3}, {4}, doesn't convert exactly. Cast it to {2} "
        "first.",
        in_quotes(port.name), name_of(tensor.dtype()), name_of(port.type.dtype), i, value);
  }
  return converted;
}

const Bucket& bucket_for(const EntryPoint& entry, const SymbolValues& symbols) {
  const int64_t rows = entry.rows.evaluate(symbols);
  return *std::ranges::find_if(entry.buckets,
                               [&](const Bucket& bucket) { return rows <= bucket.max_rows.value_or(rows); });
}

}  // namespace braze
