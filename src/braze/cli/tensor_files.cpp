#include "braze/cli/tensor_files.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "braze/runtime/signature.h"
#include "braze/support/npy.h"
#include "braze/support/text.h"

namespace braze::cli {
namespace {

std::string plain_stem(const std::string& name) {
  constexpr size_t kLongest = 200;  // of the 255 bytes that a file name may have
  std::string stem = name.empty() ? "output" : name.substr(0, kLongest);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; }, '_');
  // Neither a hidden file nor something that looks like an option.
  if (stem.front() == '.' || stem.front() == '-') stem.front() = '_';
  return stem;
}

// NAME=FILE was split at its first '=', which may be part of the name.
std::vector<InputFile> with_whole_names(std::span<const Port> ports, std::span<const InputFile> files) {
  std::vector<InputFile> named(files.begin(), files.end());
  for (InputFile& file : named) {
    const std::string text = file.name + "=" + file.path;
    for (const Port& port : ports) {
      if (port.name.size() > file.name.size() && text.starts_with(port.name + "="))
        file = {port.name, text.substr(port.name.size() + 1)};
    }
  }
  return named;
}

}  // namespace

OutputGuard guard_inputs(const std::string& artifact, std::span<const Port> ports, std::span<const InputFile> files) {
  OutputGuard guard;
  guard.reads(artifact, "the artifact");
  for (const auto& [name, path] : with_whole_names(ports, files)) guard.reads(path, "the input " + in_quotes(name));
  return guard;
}

std::vector<Tensor> read_inputs(std::span<const Port> ports, std::span<const InputFile> files) {
  const std::vector<InputFile> named = with_whole_names(ports, files);
  const std::vector<std::string> paths = in_port_order(ports, named, &InputFile::path, "input");
  std::vector<Tensor> inputs;
  inputs.reserve(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) inputs.push_back(convert_input(ports[i], read_npy(paths[i])));
  return inputs;
}

std::vector<std::string> output_file_names(std::span<const Port> ports) {
  std::set<std::string> taken;
  const auto claim = [&](std::string stem) {
    for (char& c : stem) c = static_cast<char>(std::tolower(c));
    return taken.insert(stem).second;
  };
  // Names that are already plain go first, so that each keeps the file that its user expects.
  std::vector<std::string> names(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    if (plain_stem(ports[i].name) == ports[i].name && claim(ports[i].name)) names[i] = ports[i].name + ".npy";
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    for (int attempt = 1; names[i].empty(); ++attempt) {
      const std::string stem = plain_stem(ports[i].name) + (attempt == 1 ? "" : "-" + std::to_string(attempt));
      if (claim(stem)) names[i] = stem + ".npy";
    }
  }
  return names;
}

}  // namespace braze::cli
