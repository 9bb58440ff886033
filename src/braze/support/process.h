// Child processes. No shell is involved, so arguments reach the program as they are.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace braze {

struct ProcessResult {
  bool succeeded = false;
  std::string output;  // standard output and error, with a last line that says how a failed process ended
};

// With a `temporary_folder`, the program's own temporary files go there.
ProcessResult run_process(const std::vector<std::string>& command, const std::string& temporary_folder = {});

// As exec takes them, with a null at the end.
std::vector<char*> c_strings(const std::vector<std::string>& words);

// The path of an executable: `name` itself if it has a slash, else the first match on $PATH.
std::optional<std::string> find_program(const std::string& name);

}  // namespace braze
