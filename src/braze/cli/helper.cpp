#include "braze/cli/helper.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <iterator>
#include <sstream>

#include "braze/support/error.h"
#include "braze/support/process.h"
#include "braze/support/text.h"

namespace braze::cli {
namespace {

// Beside the name that this was started by, links not followed, so that it is of the same Python environment.
std::string python_program(const std::string& name, std::string_view purpose) {
  const std::optional<std::string> self = find_program(program_invocation_name);
  std::optional<std::string> path = self ? find_program(std::filesystem::path(*self).replace_filename(name)) : self;
  if (!path) path = find_program(name);
  if (!path) fail("{} the Python program {}, which isn't installed. Install Braze with pip.", purpose, name);
  return *path;
}

// It ends with status 0 whenever it has an answer, whose first word says whether the rest is an error.
std::string ask_helper(std::vector<std::string> arguments, std::string_view purpose) {
  arguments.insert(arguments.begin(), python_program("braze-helper", purpose));
  const ProcessResult result = run_process(arguments, {}, StandardError::kShown);
  if (!result.succeeded) fail("braze-helper failed: {}.", printable(result.output));
  const size_t space = result.output.find(' ');
  std::string answer = result.output.substr(space + 1);
  if (result.output.substr(0, space) != "ok") fail("{}", printable(answer));
  return answer;
}

}  // namespace

void hand_over(std::span<const char* const> arguments) {
  const std::string path =
      python_program(fmt::format("braze-{}", arguments[1]), fmt::format("`braze {}` is", arguments[1]));
  std::vector<const char*> words{path.c_str()};
  words.insert(words.end(), arguments.begin() + 2, arguments.end());
  words.push_back(nullptr);
  execv(words[0], const_cast<char* const*>(words.data()));
  fail("can't start {}: {}.", in_quotes(path), std::strerror(errno));
}

std::string model_path(const std::string& model) {
  std::error_code absent;
  const bool may_be_id = std::ranges::count(model, '/') == 1 &&
                         std::isalnum(static_cast<unsigned char>(model[0])) != 0 && !model.ends_with(".onnx") &&
                         !model.ends_with(".braze");
  if (!may_be_id || std::filesystem::exists(std::filesystem::symlink_status(model, absent))) return model;
  return ask_helper({"fetch", model}, fmt::format("{} is no path here, and a hub id needs", in_quotes(model)));
}

std::vector<std::vector<int64_t>> tokenize_file(const std::string& checkpoint, const std::string& file) {
  std::istringstream lines(ask_helper({"tokenize", checkpoint, file}, "a text file needs"));
  std::vector<std::vector<int64_t>> text;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream ids(line);
    text.emplace_back(std::istream_iterator<int64_t>(ids), std::istream_iterator<int64_t>());
  }
  return text;
}

}  // namespace braze::cli
