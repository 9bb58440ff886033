// Builds an aten::Program from what the torch.compile backend has traced.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "braze/frontends/aten/import.h"
#include "braze/python/bindings.h"

namespace braze::python {
namespace {

class PythonProgram : public aten::Program {
 public:
  void add_symbol(const std::string& name, int64_t lowest, int64_t highest) {
    const std::string reason = "PyTorch has bounded it";
    symbols.push_back({name, {lowest, highest}, reason, highest < kMaxExtent ? reason : ""});
  }

  // Gives the number of its first result.
  size_t add_node(std::string op, nb::handle name, nb::handle scope, const nb::dict& arguments, const nb::list& types) {
    aten::Node& node = nodes.emplace_back(aten::Node{{from_python(name), std::move(op), from_python(scope)}});
    for (const auto [key, value] : arguments) node.arguments[from_python(key)] = argument_from(value);
    for (const nb::handle type : types) {
      TensorType& result = node.results.emplace_back(TensorType{dtype_named(from_python(type[0])).value()});
      for (const nb::handle size : type[1]) result.shape.push_back(dim_from(size));
    }
    return std::exchange(result_count_, result_count_ + node.results.size());
  }

  void add_output(std::string name, size_t result) { outputs.emplace_back(std::move(name), aten::ResultId{result}); }

 private:
  // An int, ("symbol", name), or (operator, left, right).
  Dim dim_from(nb::handle size) const {
    if (nb::isinstance<nb::int_>(size)) {
      int64_t value = 0;
      if (!nb::try_cast(size, value)) unsupported("the number {} doesn't fit 64 bits.", nb::repr(size).c_str());
      return value;
    }
    const std::string kind = from_python(size[0]);
    if (kind == "symbol") {
      const auto symbol = std::ranges::find(symbols, from_python(size[1]), &SymbolInfo::name);
      BRAZE_ASSERT(symbol != symbols.end());
      return symbol->dim();
    }
    const Dim left = dim_from(size[1]);
    const Dim right = dim_from(size[2]);
    if (kind == "+" || kind == "*") return kind == "+" ? left + right : left * right;
    if (kind == "//" || kind == "%") return kind == "//" ? floor_div(left, right) : mod(left, right);
    return kind == "min" ? min(left, right) : max(left, right);
  }

  // None, a bool, a float, a str, a list, ("result", number), ("data", owner, description), or else a size.
  aten::Argument argument_from(nb::handle value) {
    if (value.is_none()) return {};
    if (nb::isinstance<nb::bool_>(value)) return {nb::cast<bool>(value)};
    if (nb::isinstance<nb::float_>(value)) return {nb::cast<double>(value)};
    if (nb::isinstance<nb::str>(value)) return {from_python(value)};
    if (nb::isinstance<nb::list>(value)) {
      std::vector<aten::Argument> items;
      for (const nb::handle item : value) items.push_back(argument_from(item));
      return {std::move(items)};
    }
    const std::string kind = nb::isinstance<nb::tuple>(value) ? from_python(value[0]) : "";
    if (kind == "result") return {aten::ResultId{nb::cast<size_t>(value[1])}};
    if (kind != "data") return {dim_from(value)};
    owners_.emplace_back(value[1]);
    auto [address, dtype, extents] = nb::cast<std::tuple<uintptr_t, std::string, Extents>>(value[2]);
    Tensor data(dtype_named(dtype).value(), std::move(extents), reinterpret_cast<const void*>(address), nullptr);
    return {Constant::from_tensor(std::move(data), nodes.back().source.name)};
  }

  size_t result_count_ = 0;
  std::vector<nb::object> owners_;  // of the constants' bytes
};

}  // namespace

const aten::Program* as_aten_program(nb::handle object) {
  return nb::isinstance<PythonProgram>(object) ? nb::cast<PythonProgram*>(object) : nullptr;
}

void bind_aten(nb::module_& module) {
  module.def("aten_operators", aten::operator_names);
  nb::class_<PythonProgram>(module, "AtenProgram")
      .def(nb::init<>())
      .def("add_symbol", &PythonProgram::add_symbol)
      .def("add_node", &PythonProgram::add_node)
      .def("add_output", &PythonProgram::add_output);
}

}  // namespace braze::python
