// Runs an artifact on .npy files, one for each of its inputs, and writes output0.npy, output1.npy and so on.
#include <iostream>
#include <string>
#include <vector>

#include "braze/runtime/model.h"
#include "braze/support/npy.h"

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::cerr << "usage: run_model MODEL.braze INPUT.npy...\n";
    return 2;
  }
  const braze::Model model = braze::Model::load(argv[1], /*device=*/0);
  const std::vector<std::string> files(argv + 2, argv + argc);
  if (files.size() != model.inputs().size()) {
    std::cerr << "run_model: give one .npy file for each input, in this order:\n";
    for (const braze::Port& input : model.inputs()) std::cerr << "  " << input.name << '\n';
    return 2;
  }

  std::vector<braze::NamedTensor> inputs;
  for (size_t i = 0; i < files.size(); ++i) inputs.push_back({model.inputs()[i].name, braze::read_npy(files[i])});

  const std::vector<braze::NamedTensor> outputs = model.run(inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string file = "output" + std::to_string(i) + ".npy";
    braze::write_npy(file, outputs[i].tensor);
    std::cout << outputs[i].name << ": " << file << '\n';
  }
} catch (const braze::Error& error) {
  std::cerr << "run_model: " << error.what() << '\n';
  return 1;
}
