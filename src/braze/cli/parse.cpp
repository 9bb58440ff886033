// The only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <charconv>

#include "braze/cli/commands.h"
#include "braze/cli/helper.h"
#include "braze/support/target.h"
#include "braze/support/text.h"

namespace braze::cli {
namespace {

constexpr int kWrongUsage = 2;

// An option whose values are NAME=something.
struct Assignments {
  std::string flag;
  std::string form;

  [[noreturn]] void refuse(std::string_view text) const {
    throw CLI::ValidationError(fmt::format("{} takes {}, and was given {}", flag, form, in_quotes(text)));
  }

  // At the last '=' for a number, since only the name can hold one; at the first for a path.
  std::pair<std::string, std::string> split(const std::string& text, size_t at) const {
    if (at == std::string::npos || at == 0 || at + 1 == text.size()) refuse(text);
    return {text.substr(0, at), text.substr(at + 1)};
  }

  int64_t size(std::string_view digits, std::string_view text) const {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc() || end != digits.end() || value < 0) refuse(text);
    return value;
  }

  template <class Table, class Value>
  void insert(Table& table, const std::string& name, const Value& value) const {
    if (!table.emplace(name, value).second) throw CLI::ValidationError(flag + " names " + in_quotes(name) + " twice");
  }

  // "batch=8,seq=128"
  void read_sizes(const std::string& text, SymbolValues& sizes) const {
    for (size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
      end = std::min(text.find(',', start), text.size());
      const std::string item = text.substr(start, end - start);
      const auto [name, digits] = split(item, item.rfind('='));
      insert(sizes, name, size(digits, text));
    }
  }

  // The option may be repeated, and takes one value each time, so that it can't swallow the model's path.
  CLI::Option* add(CLI::App& app, const std::string& help,
                   const std::function<void(const Assignments&, const std::string&)>& read) const {
    const auto read_all = [self = *this, read](const CLI::results_t& values) {
      for (const std::string& value : values) read(self, value);
      return true;
    };
    return app.add_option(flag, CLI::callback_t(read_all), help)->type_name(form)->take_all();
  }
};

void add_bounds(CLI::App& app, std::map<std::string, Bounds>& dims) {
  Assignments{"--dim", "NAME=N|NAME=MIN:MAX"}.add(
      app, "Pin or bound a symbolic dimension; repeatable", [&](const Assignments& option, const std::string& text) {
        const auto [name, range] = option.split(text, text.rfind('='));
        const size_t colon = range.find(':');
        const int64_t lowest = option.size(range.substr(0, colon), text);
        const int64_t highest = colon == std::string::npos ? lowest : option.size(range.substr(colon + 1), text);
        option.insert(dims, name, Bounds{lowest, highest});
      });
}

CLI::Option* add_inputs(CLI::App& app, std::vector<InputFile>& inputs) {
  return Assignments{"--input", "NAME=FILE.npy"}.add(app, "An input of the model; repeatable",
                                                     [&](const Assignments& option, const std::string& text) {
                                                       const auto [name, path] = option.split(text, text.find('='));
                                                       inputs.push_back({name, path});
                                                     });
}

void add_device(CLI::App& app, int& device) {
  app.add_option("--device", device, "The GPU, as a CUDA ordinal (default 0)")->type_name("N");
}

// CLI11 would read 010 as octal, and wrap a negative seed.
template <class T>
T read_number(const std::string& flag, std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && end == text.end()) return value;
  const char* kind = std::is_floating_point_v<T> ? "a number"
                     : std::is_signed_v<T>       ? "a whole number"
                                                 : "a whole number from 0 up";
  throw CLI::ValidationError(fmt::format("{} has {}, where it takes {}", flag, in_quotes(text), kind));
}

template <class T, class Field>
CLI::Option* add_number(CLI::App& app, const std::string& flag, Field& field, const std::string& help) {
  const auto read = [flag, &field](const std::string& text) { field = read_number<T>(flag, text); };
  return app.add_option_function<std::string>(flag, read, help)->type_name(std::is_integral_v<T> ? "N" : "X");
}

// "1,2,3"
TokenIds read_ids(const std::string& flag, std::string_view text) {
  TokenIds ids;
  for (size_t start = 0, end = 0; !text.empty() && start <= text.size(); start = end + 1) {
    end = std::min(text.find(',', start), text.size());
    start = std::min(text.find_first_not_of(' ', start), end);
    ids.push_back(read_number<int64_t>(flag, text.substr(start, end - start)));
  }
  return ids;
}

CLI::Option* add_ids(CLI::App& app, std::vector<TokenIds>& sequences, const std::string& help) {
  return Assignments{"--ids", "ID,..."}.add(app, help, [&](const Assignments& option, const std::string& text) {
    sequences.push_back(read_ids(option.flag, text));
  });
}

void add_model(CLI::App& app, std::string& model) {
  app.add_option("MODEL", model, "An .onnx file, a checkpoint folder or a hub id")->required();
}

void describe(CLI::App& app, CompileCommand& command) {
  CompileOptions& options = command.options;
  add_model(app, command.model);
  app.add_option("-o,--output", command.output, "The artifact to write")->type_name("OUT.braze")->required();
  app.add_option("--target", options.target, "auto (default): this machine's GPU, or the CPU if it has none")
      ->type_name("auto|" + join(all_targets(), "|", [](const Target& target) { return target.name; }));
  add_number<int>(app, "--device", options.device, "The GPU to compile for and tune on, as a CUDA ordinal (default 0)");
  app.add_option("--precision", options.precision, "The type to compute in (default keep)")
      ->type_name("keep|f32|f16|bf16");
  app.add_option("--quantize", options.quantize, "Quantize matmuls' float weights; int4 has groups of 128")
      ->type_name("int4|int4-g32|int4-g64|int4-channel|int8|fp8");
  app.add_option("--kv-cache", options.kv_cache, "The type of a language model's keys and values. fp8 is for the CPU")
      ->type_name("keep|fp8");
  app.add_option("--calibrate", options.calibrate,
                 "The text that a language model is quantized on (default self for int4). none rounds to nearest")
      ->type_name("self|none|FILE.txt");
  add_inputs(app, command.samples)->description("A sample of an ONNX model's input, to calibrate on; repeatable");
  add_bounds(app, options.dims);
  Assignments{"--opt-shape", "NAME=N,..."}.add(app, "A shape to choose kernels for; repeatable",
                                               [&](const Assignments& option, const std::string& text) {
                                                 option.read_sizes(text, options.opt_shapes.emplace_back());
                                               });
  add_number<int64_t>(app, "--max-context", options.max_context,
                      "The tokens that a sequence may have (default the model's limit)")
      ->check(CLI::Range(int64_t{1}, kMaxExtent).description(""));
  add_number<int64_t>(app, "--max-sequences", options.max_sequences, "The sequences that a step may have (default 512)")
      ->check(CLI::Range(int64_t{1}, kMaxExtent).description(""));
  app.add_option("--keep-f32", options.keep_f32,
                 "Nodes that --precision and --quantize leave alone: a name from a report, or a pattern")
      ->type_name("REGEX");
  app.add_option("--fusion", options.fusion, "What may share a launch (default all)")->type_name("all|vertical|none");
  app.add_option("--tune", options.tune, "How hard to look for kernels (default fast)")->type_name("off|fast|full");
  app.add_option("--gpu", options.gpu, "The GPU whose cached timings to use")->type_name("NAME");
  app.add_flag("--require-tuned", options.require_tuned, "Fail rather than choose a kernel by estimate");
  app.add_option_function<std::string>(
         "--overlap", [&](const std::string& value) { options.overlap = value == "on"; },
         "Whether a launch may start before the one before it ends (default on)")
      ->type_name("on|off")
      ->check(CLI::IsMember({"on", "off"}).description(""));
  app.add_option("--backends", options.backends, "The backends to choose from (default all)")
      ->type_name("NAME,...")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--jobs", options.jobs, "Kernels to build at once (default one for each core)")
      ->type_name("N")
      ->check(CLI::Range(0, 4096).description(""));
  app.add_option("--dump", options.dump_folder, "Write each stage's graph and the kernels' sources here")
      ->type_name("DIR");
  app.add_flag("--json", command.json, "Print a report as JSON");
}

void describe(CLI::App& app, CheckCommand& command) {
  add_model(app, command.model);
  add_bounds(app, command.dims);
}

void describe(CLI::App& app, RunCommand& command) {
  app.add_option("ARTIFACT", command.artifact, "A .braze file")->required();
  add_inputs(app, command.inputs);
  app.add_option("--output-dir", command.output_folder, "Where to write <output>.npy")->type_name("DIR")->required();
  add_device(app, command.device);
}

void describe(CLI::App& app, CompareCommand& command) {
  add_model(app, command.model);
  app.add_option("ARTIFACT", command.artifact, "A .braze file that was compiled from it")->required();
  add_inputs(app, command.inputs);
  add_ids(app, command.text, "A language model's text, as token ids; repeatable (default text that it samples)");
  add_number<double>(app, "--tolerance", command.tolerance,
                     "The relative error that an output may have (default by the artifact's types, at most 0.05), or "
                     "a language model's KL divergence (default 0.05)");
  add_device(app, command.device);
  app.add_flag("--json", command.json, "Print the fault and every tensor's error as JSON");
}

void describe(CLI::App& app, GenerateCommand& command) {
  GenerateOptions& options = command.options;
  app.add_option("ARTIFACT", command.artifact, "A .braze file, compiled from a checkpoint")->required();
  add_ids(app, command.prompts, "A prompt's token ids; repeat it for a batch")->required();
  add_number<int64_t>(app, "--max-new-tokens", options.max_new_tokens, "The most tokens to add (default 32)");
  add_number<double>(app, "--temperature", options.sampling.temperature,
                     "Divides the logits. It is greedy if this is 0, or with none of this and the next four");
  add_number<int64_t>(app, "--top-k", options.sampling.top_k, "Sample among the N likeliest tokens");
  add_number<double>(app, "--top-p", options.sampling.top_p,
                     "Sample among the likeliest tokens that make up this much");
  add_number<double>(app, "--min-p", options.sampling.min_p,
                     "Sample among the tokens at least this likely, relative to the likeliest");
  add_number<uint64_t>(app, "--seed", options.sampling.seed, "Makes sampling repeatable");
  add_number<double>(app, "--repetition-penalty", options.sampling.repetition_penalty,
                     "Above 1, makes the ids so far less likely");
  add_number<double>(app, "--frequency-penalty", options.sampling.frequency_penalty,
                     "Comes off a logit for each time that its id has been generated");
  add_number<double>(app, "--presence-penalty", options.sampling.presence_penalty,
                     "Comes off a logit if its id has been generated");
  app.add_option_function<std::string>(
         "--stop-ids",
         [&](const std::string& text) {
           options.stop_ids = text == "none" ? TokenIds() : read_ids("--stop-ids", text);
         },
         "The ids that end it (default the model's)")
      ->type_name("ID,...|none");
  add_device(app, command.device);
  app.add_flag("--json", command.json, "Print the ids and timings as JSON, at the end");
}

void describe(CLI::App& app, InspectCommand& command) {
  app.add_option("ARTIFACT", command.artifact, "A .braze file")->required();
  app.add_flag("--json", command.json, "Print it all as JSON");
}

void describe(CLI::App& app, BenchCommand& command) {
  app.add_option("ARTIFACT", command.artifact, "A .braze file")->required();
  Assignments{"--dim", "NAME=N"}
      .add(app, "A dimension of the made-up inputs; repeatable",
           [&](const Assignments& option, const std::string& text) { option.read_sizes(text, command.dims); })
      ->excludes(add_inputs(app, command.inputs));
  app.add_option("--entry", command.entry, "The part of a language model to time (default decode)")
      ->type_name("prefill|decode|sample");
  add_number<int64_t>(app, "--cached", command.cached, "The tokens already in each sequence's KV cache (default 0)");
  add_device(app, command.device);
  app.add_flag("--json", command.json, "Print the result as JSON");
}

void describe(CLI::App& app, ProfileCommand& command) {
  describe(app, static_cast<BenchCommand&>(command));
  app.add_option("--trace", command.trace_file, "Write a trace that Perfetto opens")->type_name("FILE.json");
  app.add_option("--html", command.html_file, "Write a page with a timeline and a roofline plot")->type_name("FILE");
  app.add_option("--method", command.method, "How to time a GPU. auto (default): CUPTI where allowed, else events")
      ->type_name("auto|cupti|events")
      ->check(CLI::IsMember({"auto", "cupti", "events"}).description(""));
}

void describe(CLI::App& app, CacheCommand& command) {
  using enum CacheCommand::Action;
  const auto add = [&](const char* name, CacheCommand::Action action, const char* help) {
    return app.add_subcommand(name, help)->callback([&command, action] { command.action = action; });
  };
  app.require_subcommand(1);
  add("info", kInfo, "Show where the cache is and what it holds");
  add("clear", kClear, "Remove all binaries, timings, calibrated weights, and the artifacts of chat and serve");
  add("export", kExport, "Write all timings to a file")
      ->add_option("FILE", command.file, "The file to write")
      ->required();
  add("import", kImport, "Add a file's timings")->add_option("FILE", command.file, "An exported file")->required();
}

void describe(CLI::App& app, DoctorCommand& command) {
  app.add_option("ARTIFACT", command.artifact, "A .braze file to try to load");
  add_device(app, command.device);
}

template <class Subcommand>
void add_subcommand(CLI::App& app, const std::string& name, const std::string& help, std::function<void()>& chosen) {
  const auto command = std::make_shared<Subcommand>();
  const auto choose = [command, &chosen] { chosen = [command] { execute(*command); }; };
  describe(*app.add_subcommand(name, help)->callback(choose), *command);
}

}  // namespace

int run_command_line(int count, const char* const* arguments) {
  CLI::App app("Braze compiles transformer models ahead of time, and runs them.", "braze");
  app.set_version_flag("--version", "braze " BRAZE_VERSION);
  app.require_subcommand(0, 1);
  std::function<void()> chosen;
  add_subcommand<CompileCommand>(app, "compile", "Compile a model into one .braze file", chosen);
  add_subcommand<RunCommand>(app, "run", "Run an artifact on .npy files", chosen);
  add_subcommand<GenerateCommand>(app, "generate", "Continue token ids with a language model", chosen);
  for (const auto& [name, help] : {std::pair("chat", "Talk with a language model"),
                                   std::pair("serve", "Serve a language model behind OpenAI's API")}) {
    if (count > 1 && std::string_view(arguments[1]) == name) hand_over({arguments, static_cast<size_t>(count)});
    app.add_subcommand(name, help);
  }
  add_subcommand<CheckCommand>(app, "check", "List all that is unsupported in a model, compiling nothing", chosen);
  add_subcommand<InspectCommand>(app, "inspect", "Show an artifact's inputs, outputs, memory and launches", chosen);
  add_subcommand<CompareCommand>(app, "compare", "Find the first node where an artifact departs from its model",
                                 chosen);
  add_subcommand<BenchCommand>(app, "bench", "Time an artifact", chosen);
  add_subcommand<ProfileCommand>(app, "profile", "Show where an artifact's time goes, launch by launch", chosen);
  add_subcommand<CacheCommand>(app, "cache", "Show or clear the cache, or move timings between machines", chosen);
  add_subcommand<DoctorCommand>(app, "doctor", "Show the GPU, libraries and compilers found, and what is missing",
                                chosen);
  try {
    app.parse(count, arguments);
    // Not left to CLI11, which would say this of a misspelt subcommand too, rather than name it.
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A subcommand");
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const std::string subcommand = app.get_subcommands().empty() ? "" : app.get_subcommands().front()->get_name() + " ";
    fmt::print(stderr, "braze: {}. See `braze {}--help`.\n", printable(error.what()), subcommand);
    return kWrongUsage;
  }
  chosen();
  flush_output();
  return 0;
}

}  // namespace braze::cli
