#include "braze/frontends/onnx/names.h"

#include <algorithm>
#include <map>
#include <optional>

namespace braze::onnx {
namespace {

// The dynamo exporter records a Python list: the enclosing modules' paths, outermost first, and then the operation's
// own name. The outermost module's path is empty.
std::optional<std::string> recorded_path(const proto::NodeProto& node) {
  for (const auto& entry : node.metadata_props()) {
    if (entry.key() != "pkg.torch.onnx.name_scopes") continue;
    const std::string& list = entry.value();
    const size_t end = list.rfind("', '");
    if (end == std::string::npos || end == 0) break;
    const size_t start = list.rfind('\'', end - 1) + 1;
    const std::string path = list.substr(start, end - start);
    return path.starts_with("_empty_nn_module_stack") ? "" : path;
  }
  return std::nullopt;
}

// The TorchScript exporter names a node "/encoder/layer.0/mlp/mlp.1/MatMul", for the module "encoder.layer.0.mlp.1".
std::string path_in_name(std::string_view name) {
  std::string path;
  if (!name.starts_with('/')) return path;
  std::string_view parent;
  for (size_t start = 1, end = 0; (end = name.find('/', start)) != std::string_view::npos; start = end + 1) {
    const std::string_view part = name.substr(start, end - start);
    const bool is_item = !parent.empty() && part.starts_with(parent) && part.substr(parent.size()).starts_with('.');
    if (!is_item && !path.empty()) path += '.';
    path += part.substr(is_item ? parent.size() : 0);
    parent = part;
  }
  return path;
}

// A node that the exporter's optimizer made may have no record, and then belongs with its first reader.
std::vector<std::optional<std::string>> recorded_paths(const Nodes& nodes) {
  std::vector<std::optional<std::string>> paths(nodes.size());
  std::map<std::string_view, int> first_readers;
  for (int i = nodes.size(); i-- > 0;) {
    const proto::NodeProto& node = nodes[i];
    paths[i] = recorded_path(node);
    if (!paths[i] && node.name().starts_with("node_") && node.output_size() > 0) {
      const auto reader = first_readers.find(node.output(0));
      if (reader != first_readers.end()) paths[i] = paths[reader->second];
    }
    if (!paths[i]) continue;
    for (const std::string& input : node.input()) first_readers[input] = i;
  }
  return paths;
}

bool is_made_up(std::string_view name) {
  if (name.starts_with("onnx::")) return true;
  if (name.starts_with("val_")) name.remove_prefix(4);
  return !name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace

std::vector<SourceNode> name_nodes(const Nodes& nodes, const SourceNode& caller) {
  const std::vector<std::optional<std::string>> paths = recorded_paths(nodes);
  const bool has_modules = std::ranges::any_of(paths, [](const auto& path) { return path && !path->empty(); });
  const auto within = [](const std::string& outer, const std::string& name) {
    return outer.empty() ? name : outer + "/" + name;
  };
  std::map<std::string, int> counts;
  std::vector<SourceNode> sources;
  for (int i = 0; i < nodes.size(); ++i) {
    const proto::NodeProto& node = nodes[i];
    const std::string own = node.name().empty() ? fmt::format("{}_{}", node.op_type(), i) : node.name();
    std::string name = own;
    if (has_modules && paths[i]) {
      name = *paths[i] + "/" + node.op_type();
      if (const int earlier = counts[name]++; earlier > 0) name += fmt::format("_{}", earlier);
    }
    SourceNode& source = sources.emplace_back(
        SourceNode{.name = within(caller.name, name), .scope = paths[i] ? *paths[i] : path_in_name(own)});
    std::string exported = within(caller.exported_name.empty() ? caller.name : caller.exported_name, own);
    if (exported != source.name) source.exported_name = std::move(exported);
  }
  return sources;
}

std::string name_weight(const std::string& name, const SourceNode& reader, size_t operand) {
  const bool has_path = reader.name.starts_with('/') || !reader.exported_name.empty();
  if (!has_path || !is_made_up(name)) return name;
  // Both exporters transpose a Linear's weight, and the result loses its name.
  const bool is_linear = operand == 1 && !reader.scope.empty() && reader.name.ends_with("/MatMul");
  return is_linear ? reader.scope + ".weight" : fmt::format("{}:{}", reader.name, operand);
}

}  // namespace braze::onnx
