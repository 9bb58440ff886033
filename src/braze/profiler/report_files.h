// The files that a profile may be written to.
#pragma once

#include <string>
#include <utility>

#include "braze/profiler/report.h"
#include "braze/support/file.h"
#include "braze/support/output_guard.h"

namespace braze {

// An empty path asks for no file.
class ReportFiles {
 public:
  ReportFiles(std::string trace, std::string page, OutputGuard guard = {})
      : trace_(std::move(trace)), page_(std::move(page)) {
    if (!trace_.empty()) guard.writes(trace_, FileKind::kTrace);
    if (!page_.empty()) guard.writes(page_, FileKind::kPage);
  }

  void write(const Profile& profile) const {
    if (!trace_.empty()) write_file(trace_, profile_as_trace(profile));
    if (!page_.empty()) write_file(page_, profile_as_html(profile));
  }

 private:
  std::string trace_;
  std::string page_;
};

}  // namespace braze
