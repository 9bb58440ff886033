#include "braze/frontends/onnx/import.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "braze/frontends/onnx/model.h"
#include "braze/frontends/onnx/names.h"
#include "braze/frontends/onnx/operators.h"
#include "braze/frontends/onnx/order.h"
#include "braze/frontends/onnx/refusals.h"
#include "braze/frontends/onnx/scope.h"
#include "braze/frontends/onnx/tensors.h"
#include "braze/support/limits.h"
#include "braze/support/text.h"

namespace braze {
namespace onnx {
namespace {

using Opsets = google::protobuf::RepeatedPtrField<proto::OperatorSetIdProto>;
using FunctionKey = std::tuple<std::string_view, std::string_view, std::string_view>;  // domain, name and overload

// What the nodes of one graph, branch or function body share.
struct Frame {
  Scope scope;
  int opset = 0;          // of the standard domain; 0 if it isn't imported
  Attributes attributes;  // those given to the enclosing function
  SourceNode caller;      // whose function or branch it is
  int depth = 0;
};

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

// What exporters call an axis that has no name. Two such axes have nothing to do with each other.
bool is_placeholder(std::string_view name) {
  return name.empty() || name == "?" || name == "*" || name == "None" || name == "-1";
}

std::string qualified_type(const proto::NodeProto& node) {
  return printable(is_standard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type());
}

// Inside a function, an attribute may stand for one of the function's own.
Attributes resolve_attributes(const proto::NodeProto& node, const Frame& frame) {
  Attributes attributes;
  for (const proto::AttributeProto& attribute : node.attribute()) {
    if (attribute.ref_attr_name().empty()) {
      attributes[attribute.name()] = &attribute;
    } else if (const auto given = frame.attributes.find(attribute.ref_attr_name()); given != frame.attributes.end()) {
      attributes[attribute.name()] = given->second;
    }
  }
  return attributes;
}

// Runs `work`, and puts `subject` in front of its errors. Gives the reason if it finds something unsupported.
template <class Work>
std::optional<std::string> attempt(const std::string& subject, const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const UnsupportedError& error) {
    return error.what();
  } catch (const InternalError& error) {
    throw InternalError(fmt::format("{} (in {})", error.what(), subject));
  } catch (const Error& error) {
    fail("{}: {}", subject, error.what());
  }
}

// One round of importing. It goes on past what is unsupported, skipping only what depends on that.
class Importer {
 public:
  Importer(Model& model, SymbolTable& symbols, Refusals& refusals)
      : model_(model), symbols_(symbols), refusals_(refusals) {
    for (const proto::FunctionProto& function : model.message().functions()) {
      functions_.emplace(FunctionKey(function.domain(), function.name(), function.overload()), &function);
    }
  }

  Graph run() && {
    const proto::GraphProto& graph = model_.message().graph();
    if (graph.output().empty()) fail("the model has no outputs. Export it again.");
    Frame frame{Scope(graph.node()), standard_opset(model_.message().opset_import())};
    define_initializers(graph, frame.scope);
    define_inputs(graph, frame.scope);
    import_nodes(frame);

    std::set<std::string_view> listed;
    for (const proto::ValueInfoProto& output : graph.output()) {
      const ValueId value = read_output(output.name(), frame.scope);
      if (value != kSkipped && is_widened(value)) {
        refusals_.add("output", output.name(),
                      "it has 4 bits, which only DequantizeLinear can read. Export it with 8.");
      }
      if (value != kSkipped && listed.insert(output.name()).second) builder_.output(output.name(), value);
    }
    return std::move(graph_);
  }

 private:
  int standard_opset(const Opsets& opsets) {
    const auto found = std::ranges::find_if(opsets, is_standard, &proto::OperatorSetIdProto::domain);
    const int64_t version = found == opsets.end() ? 0 : found->version();
    if (version > kNewestOpset) {
      refusals_.add_for_model(fmt::format(
          "opset {} is newer than {}, the newest that Braze knows. Export with an older opset, or update Braze.",
          version, kNewestOpset));
    }
    return static_cast<int>(std::clamp<int64_t>(version, 0, kNewestOpset));
  }

  // The value of an input or initializer, or kSkipped.
  template <class Make>
  ValueId make_leaf(const std::string& kind, std::string_view name, const Make& make) {
    ValueId value = kSkipped;
    builder_.set_origins({});
    const auto reason = attempt(kind + " " + in_quotes(name), [&] { value = make(); });
    if (reason) refusals_.add(kind, name, *reason);
    return value;
  }

  void define_initializers(const proto::GraphProto& graph, Scope& scope) {
    for (const proto::TensorProto& tensor : graph.initializer()) scope.define(tensor.name(), &tensor);
    for (const proto::SparseTensorProto& tensor : graph.sparse_initializer()) {
      refusals_.add("initializer", tensor.values().name(), "sparse tensors are not supported. Save them dense.");
      scope.define(tensor.values().name(), kSkipped);
    }
  }

  void define_inputs(const proto::GraphProto& graph, Scope& scope) {
    // Old exporters list the initializers as inputs too. They stay constants.
    std::vector<const proto::ValueInfoProto*> inputs;
    std::set<std::string> dim_names;
    for (const proto::ValueInfoProto& input : graph.input()) {
      if (!scope.defines(input.name())) inputs.push_back(&input);
      for (const auto& dim : input.type().tensor_type().shape().dim()) dim_names.insert(dim.dim_param());
    }
    for (const proto::ValueInfoProto* input : inputs) {
      scope.define(input->name(), make_leaf("input", input->name(), [&] { return import_input(*input, dim_names); }));
    }
  }

  ValueId import_input(const proto::ValueInfoProto& input, std::set<std::string>& dim_names) {
    if (!input.type().has_tensor_type())
      unsupported("only tensors are supported. Export with a tensor for each input.");
    const proto::TypeProto::Tensor& declared = input.type().tensor_type();
    TensorType type{import_dtype(declared.elem_type()), {}};
    if (!declared.has_shape())
      unsupported("its rank is unknown. Give it a shape, with a name for each axis that varies.");

    limits::check_rank(declared.shape().dim().size());
    std::vector<std::string> axis_names;
    for (const auto& dim : declared.shape().dim()) {
      std::string name = dim.dim_param();
      const bool is_fixed = dim.has_dim_value() && dim.dim_value() >= 0;  // some exporters write -1 for "any"
      if (!is_fixed && is_placeholder(name)) {
        name = fmt::format("{}_dim{}", input.name(), type.rank());
        while (!dim_names.insert(name).second) name += '_';
      }
      type.shape.push_back(is_fixed ? Dim(dim.dim_value()) : symbols_.dim(name));
      axis_names.push_back(std::move(name));
    }
    return builder_.input(input.name(), std::move(type), std::move(axis_names));
  }

  // None if it is omitted. `label` is what reports call it, if it is an initializer that nothing has read yet.
  std::optional<ValueId> read(const std::string& name, Scope& scope, const std::string& label) {
    if (name.empty()) return std::nullopt;
    Binding& binding = scope.find(name);
    if (const auto* const* tensor = std::get_if<const proto::TensorProto*>(&binding)) {
      binding =
          make_leaf("initializer", name, [&] { return builder_.constant(import_tensor(model_, **tensor, label)); });
    }
    const ValueId* value = std::get_if<ValueId>(&binding);
    return value == nullptr ? std::nullopt : std::optional(*value);
  }

  bool is_widened(ValueId value) const {
    return graph_[value].is<ConstantOp>() && model_.is_widened(graph_[value].as<ConstantOp>()->data);
  }

  ValueId read_output(const std::string& name, Scope& scope) {
    const std::optional<ValueId> value = read(name, scope, name);
    if (!value) fail("the output {} has no value. Export the model again.", in_quotes(name));
    return *value;
  }

  void import_nodes(Frame& frame) {
    if (frame.depth > limits::kNesting) {
      throw TooLarge(
          fmt::format("functions and branches nest over {} deep, or a function calls itself. Export without functions.",
                      limits::kNesting));
    }
    check_node_count(node_count_ += frame.scope.nodes().size());
    std::vector<SourceNode> sources = name_nodes(frame.scope.nodes(), frame.caller);
    const auto [order, is_new] = orders_.try_emplace(&frame.scope.nodes());
    if (is_new) order->second = topological_order(frame.scope.nodes());
    for (const int position : order->second) {
      const proto::NodeProto& node = frame.scope.nodes()[position];
      SourceNode& source = sources[static_cast<size_t>(position)];
      source.op_type = qualified_type(node);

      Values results(static_cast<size_t>(node.output_size()), kSkipped);
      const auto reason = attempt(source.describe(), [&] { import_node(node, source, frame, results); });
      if (reason) refusals_.add(source.op_type + " node", source.name, *reason);
      for (int i = 0; i < node.output_size(); ++i) {
        if (!node.output(i).empty()) frame.scope.define(node.output(i), results[static_cast<size_t>(i)]);
      }
    }
  }

  // Leaves `results` as they are if an operand was skipped.
  void import_node(const proto::NodeProto& node, const SourceNode& source, Frame& frame, Values& results) {
    Call::Site site{frame.opset, {}, resolve_attributes(node, frame), node.output_size()};
    for (const std::string& name : node.input()) {
      site.operands.push_back({name, read(name, frame.scope, name_weight(name, source, site.operands.size()))});
    }
    if (node.output_size() > 0) site.result_name = node.output(0);
    site.inline_graph = [&](const proto::GraphProto& branch) { return inline_branch(branch, source, frame); };

    Values values;
    if (const proto::FunctionProto* function = find_function(node)) {
      values = inline_function(*function, site, source, frame);
    } else {
      const Operator& op = require_operator(node, frame.opset);
      if (std::ranges::count(site.operands, kSkipped, &Operand::value) > 0) return;
      builder_.set_origins({static_cast<int32_t>(graph_.sources.size())});
      graph_.sources.push_back(source);
      const bool reads_four_bits = op.name == "DequantizeLinear" || op.name == "com.microsoft.GatherBlockQuantized";
      for (const Operand& operand : site.operands) {
        if (!reads_four_bits && operand.value && is_widened(*operand.value)) {
          unsupported("its input {} has 4 bits, which only DequantizeLinear can read. Export it with 8.",
                      in_quotes(operand.name));
        }
      }
      Call call(model_, builder_, quantized_layers_, std::move(site));
      values = op.decompose(builder_, call);
      call.refuse_unread();
    }
    for (auto i = static_cast<int>(values.size()); i < node.output_size(); ++i) {
      if (!node.output(i).empty()) fail("it lists {} outputs, but gives {}", node.output_size(), values.size());
    }
    values.resize(results.size(), kSkipped);
    results = std::move(values);
  }

  static const Operator& require_operator(const proto::NodeProto& node, int opset) {
    const Operator* op = node.op_type().find('.') == std::string::npos ? find_operator(qualified_type(node)) : nullptr;
    if (op == nullptr && node.domain() == "com.microsoft") {
      unsupported(
          "this operator of ONNX Runtime is not supported. Use the model as it was before ONNX Runtime "
          "optimised or quantised it.");
    }
    if (op == nullptr) {
      unsupported("this operator is not supported. Export it as simpler operators, or run that part outside Braze.");
    }
    if (opset == 0)
      fail("the model names no opset for it, so it is truncated or damaged. Download or export it again.");
    if (opset < op->first_opset) {
      unsupported("this operator is supported from opset {}, but the model has opset {}. Export with a newer opset.",
                  op->first_opset, opset);
    }
    return *op;
  }

  const proto::FunctionProto* find_function(const proto::NodeProto& node) const {
    const auto found = functions_.find({node.domain(), node.op_type(), node.overload()});
    return found == functions_.end() ? nullptr : found->second;
  }

  Values inline_function(const proto::FunctionProto& function, const Call::Site& site, const SourceNode& source,
                         const Frame& caller) {
    const int opset = standard_opset(function.opset_import());
    Frame frame{Scope(function.node()), opset == 0 ? caller.opset : opset, site.attributes, source, caller.depth + 1};
    for (const proto::AttributeProto& fallback : function.attribute_proto()) {
      frame.attributes.emplace(fallback.name(), &fallback);
    }
    if (std::ssize(site.operands) > function.input_size()) {
      fail("it has {} inputs, but its function takes {}", site.operands.size(), function.input_size());
    }
    size_t position = 0;
    for (const std::string& parameter : function.input()) {
      const auto value = position < site.operands.size() ? site.operands[position++].value : std::nullopt;
      frame.scope.define(parameter, value ? Binding(*value) : Binding());
    }
    import_nodes(frame);
    Values results;
    for (const std::string& output : function.output()) results.push_back(read_output(output, frame.scope));
    return results;
  }

  Values inline_branch(const proto::GraphProto& branch, const SourceNode& source, Frame& parent) {
    Frame frame{Scope(branch.node(), &parent.scope), parent.opset, parent.attributes, source, parent.depth + 1};
    define_initializers(branch, frame.scope);
    import_nodes(frame);
    Values results;
    for (const auto& output : branch.output()) results.push_back(read_output(output.name(), frame.scope));
    return results;
  }

  Model& model_;
  SymbolTable& symbols_;
  Refusals& refusals_;
  std::map<FunctionKey, const proto::FunctionProto*> functions_;
  std::map<const Nodes*, std::vector<int>> orders_;  // a function may be called many times
  int64_t node_count_ = 0;
  Graph graph_;
  Builder builder_{graph_};
  QuantizedLayers quantized_layers_{builder_};
};

struct Outcome {
  Graph graph;  // whole only if nothing is unsupported
  std::vector<std::string> unsupported;
};

Outcome import_model(const OnnxSource& source, const DimLimits& limits) {
  try {
    Model model(source);
    Refusals refusals;
    Graph graph = import_with_symbols(limits, [&](SymbolTable& symbols) {
      refusals = {};  // what an earlier round refused may be decided by the bounds that it taught
      return Importer(model, symbols, refusals).run();
    });
    return {std::move(graph), refusals.lines()};
  } catch (const TooLarge& excess) {
    return {{}, {excess.what()}};
  }
}

}  // namespace
}  // namespace onnx

Graph import_onnx(const OnnxSource& source, const DimLimits& limits) {
  auto [graph, lines] = onnx::import_model(source, limits);
  if (!lines.empty()) unsupported("Braze can't compile this model:\n  {}", join(lines, "\n  "));
  return std::move(graph);
}

std::vector<std::string> check_onnx(const OnnxSource& source, const DimLimits& limits) {
  return onnx::import_model(source, limits).unsupported;
}

}  // namespace braze
