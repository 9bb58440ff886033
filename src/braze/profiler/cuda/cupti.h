// CUPTI's activity records, from a library that is loaded when first needed.
#pragma once

#include <vector>

#include "braze/profiler/attribution.h"

struct CUpti_Subscriber_st;

namespace braze::cuda {

// While it lives, CUPTI records every kernel, memset and copy of the process. Failures are clauses about CUPTI: "it
// can't be loaded".
class CuptiSession {
 public:
  CuptiSession();
  CuptiSession(const CuptiSession&) = delete;
  CuptiSession& operator=(const CuptiSession&) = delete;
  ~CuptiSession();  // NOLINT(performance-trivially-destructible): trivial only in a build without CUPTI

  // Ends the session, and returns the work that has finished.
  std::vector<DeviceRecord> finish();

 private:
  CUpti_Subscriber_st* subscriber_ = nullptr;
};

}  // namespace braze::cuda
