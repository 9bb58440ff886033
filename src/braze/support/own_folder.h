// Where this copy of Braze is, so that it finds what was installed with it, wherever that has been moved.
#pragma once

#include <filesystem>

namespace braze {

// The folder of the program or shared library that this code is part of, with links resolved.
std::filesystem::path own_folder();

}  // namespace braze
