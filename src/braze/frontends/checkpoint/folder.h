// The files of a checkpoint. Every read goes through here.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "braze/frontends/checkpoint/json.h"
#include "braze/support/file.h"

namespace braze::checkpoint {

class Folder {
 public:
  // `on_file` hears of each file that is read. It may be empty.
  Folder(std::string path, std::function<void(const std::string& path)> on_file);

  // In quotes, for messages.
  std::string describe() const;
  // A symlink counts even if it leads nowhere, so that opening it says so.
  bool has(const std::string& name) const;
  // Sorted. `suffix` is in lower case, and matches any.
  std::vector<std::string> names_ending_in(std::string_view suffix) const;

  // `name` may not lead out of the folder, but the file may be a symlink to anywhere, as those of a hub cache are.
  std::shared_ptr<const MappedFile> open(const std::string& name) const;
  std::string text(const std::string& name) const;
  Json json(const std::string& name) const;

 private:
  std::string path_;
  std::function<void(const std::string& path)> on_file_;
};

}  // namespace braze::checkpoint
