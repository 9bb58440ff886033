#include "braze/frontends/onnx/refusals.h"

#include <algorithm>

#include "braze/support/text.h"

namespace braze::onnx {

void Refusals::add(std::string kind, std::string_view name, std::string reason) {
  const auto [entry, is_new] = positions_.try_emplace({kind, reason}, groups_.size());
  if (is_new) groups_.push_back({std::move(kind), std::move(reason), in_quotes(name)});
  ++groups_[entry->second].count;
}

void Refusals::add_for_model(std::string line) {
  if (std::ranges::count(model_lines_, line) == 0) model_lines_.push_back(std::move(line));
}

std::vector<std::string> Refusals::lines() const {
  std::vector<std::string> lines = model_lines_;
  for (const auto& [kind, reason, example, count] : groups_) {
    lines.push_back(count == 1 ? fmt::format("{} {}: {}", kind, example, reason)
                               : fmt::format("{} {}s, such as {}: {}", count, kind, example, reason));
  }
  return lines;
}

}  // namespace braze::onnx
