// Compiles an ONNX file or a checkpoint folder for this machine's GPU, or else for its CPU.
#include <iostream>

#include "braze/compiler/compiler.h"
#include "braze/support/error.h"

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: compile_model MODEL OUTPUT.braze\n";
    return 2;
  }
  braze::CompileOptions options;
  options.reporter.on_note = [](std::string_view note) { std::cerr << note << '\n'; };

  const braze::CompileReport report = braze::compile({.path = argv[1]}, argv[2], options);
  std::cout << "Compiled for " << report.target << ", after measuring " << report.candidates_measured
            << " candidates.\n";
} catch (const braze::Error& error) {
  std::cerr << "compile_model: " << error.what() << '\n';
  return 1;
}
