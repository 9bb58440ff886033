// What a Plan holds, for programs and for people. docs/cli.md lists the fields.
#pragma once

#include <string>

#include "braze/plan/plan.h"

namespace braze {

// Bytes of a name that aren't valid UTF-8 become U+FFFD.
std::string inspect_as_json(const Plan& plan);
std::string inspect_as_text(const Plan& plan);

// "batch=8, seq=128"
std::string to_string(const SymbolValues& values);
// "13.0" for 13000
std::string cuda_version_text(int version);

}  // namespace braze
