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
  CompileOptions options;  // its `calibrate` may still be a text file
  std::vector<InputFile> samples;
  bool json = false;
};

struct CheckCommand {
  std::string model;
  std::map<std::string, Bounds> dims;
};

struct ArtifactCommand {
  std::string artifact;
  int device = 0;
  bool json = false;
};

struct RunCommand : ArtifactCommand {
  std::vector<InputFile> inputs;
  std::string output_folder;
};

struct CompareCommand : ArtifactCommand {
  std::string model;
  std::vector<InputFile> inputs;
  std::vector<TokenIds> text;
  std::optional<double> tolerance;
};

struct GenerateCommand : ArtifactCommand {
  std::vector<TokenIds> prompts;
  GenerateOptions options;
};

struct InspectCommand : ArtifactCommand {};

struct BenchCommand : ArtifactCommand {
  SymbolValues dims;
  std::vector<InputFile> inputs;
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

struct DoctorCommand : ArtifactCommand {};  // its artifact may be empty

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
