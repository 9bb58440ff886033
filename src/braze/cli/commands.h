// The subcommands, each with its arguments as they were typed. A failure is an Error.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braze/compiler/compiler.h"
#include "braze/runtime/generate_options.h"

namespace braze::cli {

struct InputFile {
  std::string name;
  std::string path;
};

struct CompileCommand {
  std::string model;
  std::string output;
  CompileOptions options;
  bool json = false;
};

struct CheckCommand {
  std::string model;
  std::map<std::string, Bounds> dims;
};

struct RunCommand {
  std::string artifact;
  std::vector<InputFile> inputs;
  std::string output_folder;
  int device = 0;
};

struct CompareCommand {
  std::string model;
  std::string artifact;
  std::vector<InputFile> inputs;
  std::optional<double> tolerance;
  int device = 0;
  bool json = false;
};

struct GenerateCommand {
  std::string artifact;
  std::vector<TokenIds> prompts;
  GenerateOptions options;
  int device = 0;
  bool json = false;
};

struct InspectCommand {
  std::string artifact;
  bool json = false;
};

struct BenchCommand {
  std::string artifact;
  SymbolValues dims;
  std::vector<InputFile> inputs;
  int device = 0;
  bool json = false;
  // For a language model.
  std::string entry;  // empty: decode
  std::optional<int64_t> cached;
};

struct ProfileCommand : BenchCommand {
  std::string method = "auto";
  std::string trace_file;  // either may be empty
  std::string html_file;
};

struct CacheCommand {
  enum class Action : uint8_t { kInfo, kClear, kExport, kImport };
  Action action = Action::kInfo;
  std::string file;
};

struct DoctorCommand {
  std::string artifact;  // may be empty
  int device = 0;
};

// Runs the subcommand, or prints the help, the version or what was wrong with the usage. Returns the exit status.
int run_command_line(int count, const char* const* arguments);

// Fails if standard output doesn't take what has been printed.
void flush_output();

void execute(const CompileCommand& command);
void execute(const CheckCommand& command);
void execute(const RunCommand& command);
void execute(const CompareCommand& command);
void execute(const GenerateCommand& command);
void execute(const InspectCommand& command);
void execute(const BenchCommand& command);
void execute(const ProfileCommand& command);
void execute(const CacheCommand& command);
void execute(const DoctorCommand& command);

}  // namespace braze::cli
