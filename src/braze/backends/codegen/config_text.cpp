#include "braze/backends/codegen/config_text.h"

#include <algorithm>

#include "braze/support/text.h"

namespace braze {

std::string designated_initializer(std::string_view type, std::string_view names,
                                   const std::vector<std::string>& values) {
  std::vector<std::string> fields;
  for (const std::string& value : values) {
    const std::string_view name = names.substr(0, names.find(", "));
    names.remove_prefix(std::min(names.size(), name.size() + 2));
    fields.push_back(fmt::format(".{} = {}", name, value));
  }
  return fmt::format("{}{{{}}}", type, join(fields));
}

}  // namespace braze
