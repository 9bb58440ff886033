#include "braze/backends/embedded_files.h"

#include "braze/support/file.h"

namespace braze {

void write_embedded_files(const std::string& folder) {
  for (const EmbeddedFile& file : embedded_files()) write_scratch_file(folder + "/" + file.name, file.text);
}

}  // namespace braze
