#include "braze/frontends/checkpoint/folder.h"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <filesystem>

#include "braze/frontends/model_files.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze::checkpoint {

namespace fs = std::filesystem;

Folder::Folder(std::string path, std::function<void(const std::string& path)> on_file)
    : path_(std::move(path)), on_file_(std::move(on_file)) {
  std::error_code error;
  if (const fs::directory_iterator listing(path_, error); error) {
    fail("can't open the checkpoint {}: {}. Give the folder that holds config.json.", describe(), error.message());
  }
}

std::string Folder::describe() const { return in_quotes(path_); }

bool Folder::has(const std::string& name) const {
  std::error_code absent;
  return fs::exists(fs::symlink_status(fs::path(path_) / name, absent));
}

std::vector<std::string> Folder::names_ending_in(std::string_view suffix) const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path_, error); !error && entry != fs::end(entry); entry.increment(error)) {
    if (boost::iends_with(entry->path().filename().string(), suffix)) names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::shared_ptr<const MappedFile> Folder::open(const std::string& name) const {
  if (!stays_inside(name)) {
    fail("the checkpoint {} names the file {}, which is outside its folder. Only files inside it are read.", describe(),
         in_quotes(name));
  }
  const std::string path = fs::path(path_) / name;
  if (!has(name)) fail("{} is missing from the checkpoint {}. Download it.", in_quotes(name), describe());
  if (std::error_code error; !fs::exists(path, error) && !error) {
    fail(
        "{} is a symlink to a file that is missing, as when a snapshot is copied out of a hub cache. Copy it with "
        "`cp -rL`, or download it again.",
        in_quotes(path));
  }
  if (on_file_) on_file_(path);
  auto file = MappedFile::open(path, "the checkpoint's file");
  refuse_lfs_pointer(file->text(), in_quotes(path));
  return file;
}

std::string Folder::text(const std::string& name) const {
  const auto file = open(name);
  if (std::ssize(file->text()) > Json::kMaxBytes) {
    fail("{} in {} has {}, and the limit is {}. Download it again.", in_quotes(name), describe(),
         format_bytes(std::ssize(file->text())), format_bytes(Json::kMaxBytes));
  }
  return std::string(file->text());
}

Json Folder::json(const std::string& name) const { return Json::parse(open(name)->text(), printable(name)); }

}  // namespace braze::checkpoint
