// ONNX models in, Graphs out.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "braze/graph/graph.h"
#include "braze/graph/symbol_table.h"

namespace braze {

// A file, or else a serialised ModelProto, which must outlive the Graph's constants.
struct OnnxSource {
  std::string path;
  std::string_view bytes;
  // Hears of each external data file that is opened. May be empty.
  std::function<void(const std::string& path)> on_data_file;
};

// An UnsupportedError lists all that is unsupported. Any other Error means that the model is damaged or invalid.
Graph import_onnx(const OnnxSource& source, const DimLimits& limits);

// One line for each thing that is unsupported: none if the model can be imported.
std::vector<std::string> check_onnx(const OnnxSource& source, const DimLimits& limits);

}  // namespace braze
