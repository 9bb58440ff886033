// Imports a model from memory, so that no input can name a file. Whatever is accepted must be a valid Graph.
#include <cstring>
#include <random>

#include "braze/frontends/onnx/import.h"
#include "braze_onnx.pb.h"
#include "harness.h"

namespace braze::fuzz {
namespace {

// Changes that keep a model decodable, as changes to its bytes seldom do.
class Mutator {
 public:
  Mutator(proto::GraphProto& graph, uint32_t seed) : graph_(graph), random_(seed) {}

  void change_one_thing() {
    switch (random_() % 8) {
      // clang-format off
      case 0: case 1: return change(any_of(*graph_.mutable_initializer()));
      case 2: return change(any_of(*graph_.mutable_input()));
      case 3: case 4: return change(any_of(*any_of(*graph_.mutable_node()).mutable_attribute()));
      case 5: case 6: return rewire(any_of(*graph_.mutable_node()));
      default: return add_a_reader();
        // clang-format on
    }
  }

 private:
  template <class Field>
  auto any_of(Field& items) -> decltype(*items.Add()) {
    return items.empty() ? *items.Add() : *items.Mutable(static_cast<int>(random_() % items.size()));
  }

  // Mostly one item's value, and sometimes the number of items.
  template <class Field>
  void change_list(Field& items, const auto& set) {
    const auto choice = random_() % 6;
    if (choice == 0 && !items.empty()) return items.RemoveLast();
    set(choice == 1 ? *items.Add() : any_of(items));
  }

  int64_t number() { return edge_number(random_()); }
  int element_type() { return static_cast<int>(random_() % (proto::TensorProto::DataType_MAX + 1)); }

  void change(proto::TensorProto& tensor) {
    std::string& bytes = *tensor.mutable_raw_data();
    const auto choice = random_() % 8;
    if (choice == 0) return tensor.set_data_type(element_type());
    if (choice == 1) return change_list(*tensor.mutable_dims(), [&](int64_t& extent) { extent = number(); });
    if (choice == 2 || bytes.size() < sizeof(int64_t)) {
      tensor.set_data_type(proto::TensorProto::INT64);
      tensor.clear_dims();
      tensor.add_dims(static_cast<int64_t>(random_() % 5));
      return bytes.resize(tensor.dims(0) * sizeof(int64_t));
    }
    const int64_t value = number();
    std::memcpy(&bytes[random_() % (bytes.size() / sizeof value) * sizeof value], &value, sizeof value);
  }

  void change(proto::ValueInfoProto& input) {
    proto::TypeProto::Tensor& type = *input.mutable_type()->mutable_tensor_type();
    if (random_() % 6 == 0) return type.set_elem_type(element_type());
    change_list(*type.mutable_shape()->mutable_dim(), [&](auto& dim) {
      random_() % 3 == 0 ? dim.set_dim_param(std::string(1, "abc"[random_() % 3])) : dim.set_dim_value(number());
    });
  }

  void change(proto::AttributeProto& attribute) {
    if (attribute.has_t()) return change(*attribute.mutable_t());
    if (attribute.has_g()) return Mutator(*attribute.mutable_g(), random_()).change_one_thing();
    if (attribute.has_f()) return attribute.set_f(static_cast<float>(number()) / static_cast<float>(random_() % 3));
    if (attribute.has_i()) return attribute.set_i(number());
    change_list(*attribute.mutable_ints(), [&](int64_t& item) { item = number(); });
  }

  std::string any_value() {
    const auto choice = random_() % 3;
    if (choice == 0 && graph_.input_size() > 0) return any_of(*graph_.mutable_input()).name();
    if (choice == 1 && graph_.initializer_size() > 0) return any_of(*graph_.mutable_initializer()).name();
    return any_of(*any_of(*graph_.mutable_node()).mutable_output());
  }

  void rewire(proto::NodeProto& node) {
    const std::string name = any_value();
    change_list(*node.mutable_input(), [&](std::string& input) { input = name; });
  }

  // A copy of a node, at the end, that reads another's result.
  void add_a_reader() {
    proto::NodeProto copy = any_of(*graph_.mutable_node());
    for (std::string& output : *copy.mutable_output()) output += std::to_string(graph_.node_size());
    any_of(*copy.mutable_input()) = any_of(*any_of(*graph_.mutable_node()).mutable_output());
    *graph_.add_node() = std::move(copy);
  }

  proto::GraphProto& graph_;
  std::minstd_rand random_;
};

}  // namespace

void parse(std::string_view input) {
  may_refuse([&] {
    const Graph graph = import_onnx({.bytes = input}, {});
    verify(graph);
    for (const Node& node : graph.nodes) {
      const auto* constant = node.as<ConstantOp>();
      if (constant != nullptr && constant->data->size() <= 8 * std::ssize(input)) constant->data->load();
    }
  });
}

std::string mutate(std::string input, uint32_t seed) {
  proto::ModelProto model;
  if (seed % 4 == 0 || !model.ParseFromString(input)) return input;
  Mutator(*model.mutable_graph(), seed).change_one_thing();
  return model.SerializeAsString();
}

}  // namespace braze::fuzz
