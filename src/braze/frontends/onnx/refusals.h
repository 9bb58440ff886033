// All that is unsupported in a model, with what is alike gathered on one line.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace braze::onnx {

class Refusals {
 public:
  // `kind` is a noun with a plural in -s: "Conv node", "input". `reason` says what is unsupported, and what to do.
  void add(std::string kind, std::string_view name, std::string reason);
  void add_for_model(std::string line);

  // "3 Conv nodes, such as 'conv1': ...", in the order they were met.
  std::vector<std::string> lines() const;

 private:
  struct Group {
    std::string kind;
    std::string reason;
    std::string example;
    int count = 0;
  };
  std::vector<std::string> model_lines_;
  std::vector<Group> groups_;
  std::map<std::pair<std::string, std::string>, size_t> positions_;  // in groups_, by kind and reason
};

}  // namespace braze::onnx
