#include "braze/plan/serialize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>

#include "braze/plan/schema.h"
#include "braze/support/error.h"
#include "braze/support/limits.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using Json = nlohmann::json;

struct Operator {
  AtomKind kind;
  std::string_view name;
  Dim (*apply)(Dim, Dim);
};
constexpr std::array<Operator, 4> kOperators{{
    {AtomKind::kFloorDiv, "//", floor_div},
    {AtomKind::kMod, "%", mod},
    {AtomKind::kMin, "min", min},
    {AtomKind::kMax, "max", max},
}};

bool is_utf8(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return true;
  const Json json = text;
  return json.dump(-1, ' ', false, Json::error_handler_t::ignore) ==
         json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

class Writer {
 public:
  SerializedPlan finish(const Plan& plan) {
    Json root;
    root["plan"] = write(plan);
    root["dims"] = std::move(dims_);
    return {root.dump(), std::move(kernels_)};
  }

 private:
  template <class T>
  Json write(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else if constexpr (std::is_enum_v<T>) {
      return enumerator_name(value);
    } else {
      Json object = Json::object();
      for_each_field(value, [&](std::string_view name, const auto& field) { object.emplace(name, write(field)); });
      return object;
    }
  }

  template <class T>
  Json write(const std::vector<T>& items) {
    Json list = Json::array();
    for (const T& item : items) list.push_back(write(item));
    return list;
  }

  template <class T>
  Json write(const std::optional<T>& value) {
    return value ? write(*value) : Json();
  }

  template <class... Alternatives>
  Json write(const std::variant<Alternatives...>& value) {
    return Json::array({value.index(), std::visit([&](const auto& held) { return write(held); }, value)});
  }

  Json write(const SymbolValues& values) {
    Json list = Json::array();
    for (const auto& [name, value] : values) list.push_back(Json::array({write(name), value}));
    return list;
  }

  // JSON has no way to spell arbitrary bytes in a string, nor infinity in a number.
  static Json write(const std::string& text) {
    return is_utf8(text) ? Json(text) : Json(std::vector<uint8_t>(text.begin(), text.end()));
  }
  static Json write(double value) {
    return std::isfinite(value) ? Json(value) : Json::array({std::bit_cast<int64_t>(value)});
  }

  static Json write(DType dtype) { return name_of(dtype); }

  Json write(const Kernel& kernel) {
    kernels_ += kernel.image;
    return Json::array({write(kernel.name), kernel.image.size(), write(kernel.symbol)});
  }

  // A number, or [row] of the table. A row's operands come before it.
  Json write(Dim dim) {
    if (dim.is_constant()) return dim.value();
    if (!rows_.contains(dim)) {
      Json row = dim.as_atom() != nullptr ? atom_row(*dim.as_atom()) : sum_row(dim);
      rows_[dim] = dims_.size();
      dims_.push_back(std::move(row));
    }
    return Json::array({rows_[dim]});
  }

  Json atom_row(const Atom& atom) {
    if (atom.kind == AtomKind::kSymbol) return Json::array({"symbol", write(atom.name), write(atom.bounds)});
    const auto* found = std::ranges::find(kOperators, atom.kind, &Operator::kind);
    if (found == kOperators.end()) internal_error("a plan's size depends on the index {}", to_dim(&atom));
    return Json::array({found->name, write(atom.left), write(atom.right)});
  }

  Json sum_row(Dim dim) {
    Json products = Json::array();
    for (const Term& term : dim.terms()) {
      Json factors = Json::array({term.coefficient});
      for (const Atom* atom : term.atoms) factors.push_back(write(to_dim(atom)));
      products.push_back(std::move(factors));
    }
    return Json::array({"+", dim.offset(), std::move(products)});
  }

  Json dims_ = Json::array();
  std::unordered_map<Dim, size_t> rows_;
  std::string kernels_;
};

class Reader {
 public:
  explicit Reader(std::string_view kernels) : kernels_(kernels) {}

  Plan finish(const Json& root) {
    for (const Json& row : items_of(root.at("dims"))) dims_.push_back(read_row(row));
    return get<Plan>(root.at("plan"));
  }

 private:
  static const Json::array_t& items_of(const Json& json) { return json.get_ref<const Json::array_t&>(); }

  template <class T>
  T get(const Json& json) {
    T value{};
    read(json, value);
    return value;
  }

  template <class T>
  void read(const Json& json, T& value) {
    if constexpr (std::is_integral_v<T>) {
      const bool fits = json.is_number_unsigned() ? std::in_range<T>(json.get<uint64_t>())
                                                  : json.is_number_integer() && std::in_range<T>(json.get<int64_t>());
      if (!fits) fail("an integer field holds something else");
      value = json.get<T>();
    } else if constexpr (std::is_enum_v<T>) {
      const auto name = get<std::string>(json);
      const auto* found = std::ranges::find(Schema<T>::kNames, name);
      if (found == Schema<T>::kNames.end()) fail("it has the unknown option {}", in_quotes(name));
      value = static_cast<T>(found - Schema<T>::kNames.begin());
    } else {
      read_fields(json.get_ref<const Json::object_t&>(), value);
    }
  }

  template <class T>
  void read_fields(const Json::object_t& object, T& value) {
    for (const auto& entry : object) {
      bool known = false;
      for_each_field(value, [&](std::string_view name, auto& /*field*/) { known |= name == entry.first; });
      if (!known) fail("it has the unknown field {}", in_quotes(entry.first));
    }
    for_each_field(value, [&](std::string_view name, auto& field) {
      const auto found = object.find(name);
      if (found != object.end()) return read(found->second, field);
      if constexpr (!requires { field.has_value(); }) fail("it lacks the field {}", in_quotes(name));
    });
  }

  template <class T>
  void read(const Json& json, std::vector<T>& items) {
    for (const Json& item : items_of(json)) items.push_back(get<T>(item));
  }

  template <class T>
  void read(const Json& json, std::optional<T>& value) {
    if (!json.is_null()) value = get<T>(json);
  }

  template <class... Alternatives>
  void read(const Json& json, std::variant<Alternatives...>& value) {
    const auto wanted = get<size_t>(json.at(0));
    if (wanted >= sizeof...(Alternatives)) fail("it has an unknown kind of call or argument");
    size_t index = 0;
    ((index++ == wanted ? void(value = get<Alternatives>(json.at(1))) : void()), ...);
  }

  void read(const Json& json, SymbolValues& values) {
    for (const Json& pair : items_of(json)) values[get<std::string>(pair.at(0))] = get<int64_t>(pair.at(1));
  }

  void read(const Json& json, std::string& text) {
    if (json.is_string()) return void(json.get_to(text));
    for (const Json& byte : items_of(json)) text += static_cast<char>(get<uint8_t>(byte));
  }

  void read(const Json& json, double& value) {
    value = json.is_array() ? std::bit_cast<double>(get<int64_t>(json.at(0))) : json.get<double>();
  }

  static void read(const Json& json, bool& value) { json.get_to(value); }

  void read(const Json& json, DType& dtype) {
    const auto name = get<std::string>(json);
    const std::optional<DType> named = dtype_named(name);
    if (!named) fail("it has the unknown element type {}", in_quotes(name));
    dtype = *named;
  }

  void read(const Json& json, Kernel& kernel) {
    const auto bytes = get<size_t>(json.at(1));
    if (bytes > kernels_.size()) fail("a kernel runs past the end of its section");
    kernel = {get<std::string>(json.at(0)), std::string(kernels_.substr(0, bytes))};
    if (json.size() > 2) kernel.symbol = get<std::string>(json.at(2));
    kernels_.remove_prefix(bytes);
  }

  void read(const Json& json, Dim& dim) {
    if (!json.is_array()) return void(dim = get<int64_t>(json));
    const auto row = get<size_t>(json.at(0));
    if (row >= dims_.size()) fail("it names expression {} of {}", row, dims_.size());
    dim = dims_[row];
  }

  Dim read_row(const Json& row) {
    const auto name = get<std::string>(row.at(0));
    if (name == "symbol") {
      const auto bounds = get<Bounds>(row.at(2));
      if (bounds.min > bounds.max) fail("a symbol has no valid value");
      return Dim::symbol(get<std::string>(row.at(1)), bounds);
    }
    if (name == "+") {
      Dim sum = get<int64_t>(row.at(1));
      for (const Json& factors : items_of(row.at(2))) sum = sum + product(get<Shape>(factors));
      return sum;
    }
    const auto* found = std::ranges::find(kOperators, name, &Operator::name);
    if (found == kOperators.end()) fail("it has the unknown operator {}", in_quotes(name));
    return found->apply(get<Dim>(row.at(1)), get<Dim>(row.at(2)));
  }

  std::vector<Dim> dims_;
  std::string_view kernels_;  // those not yet read
};

}  // namespace

SerializedPlan serialize(const Plan& plan) { return Writer().finish(plan); }

Plan deserialize(std::string_view metadata, std::string_view kernels) {
  if (std::ssize(metadata) > limits::kTextBytes) fail("its plan has over {}", format_bytes(limits::kTextBytes));
  limits::check_json_nesting(metadata);
  try {
    return Reader(kernels).finish(Json::parse(metadata));
  } catch (const Json::exception& error) {
    fail("its metadata is malformed ({})", printable(error.what()));
  }
}

}  // namespace braze
