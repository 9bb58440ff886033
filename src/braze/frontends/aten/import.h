// A traced PyTorch program to a Graph.
#pragma once

#include <string_view>
#include <vector>

#include "braze/frontends/aten/program.h"

namespace braze::aten {

// The overloads that a program may have. The tracer decomposes all others into these.
std::vector<std::string_view> operator_names();

// Every result must come out with the type and the shape that PyTorch gave it.
Graph import_program(const Program& program);

}  // namespace braze::aten
