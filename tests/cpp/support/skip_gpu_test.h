// The one way to skip a test of the GPU.
#pragma once

#include <gtest/gtest.h>

#include "braze/support/environment.h"

// With BRAZE_REQUIRE_GPU=1 the test fails, so that a run on a GPU machine can't pass by skipping.
#define SKIP_GPU_TEST(reason)                                                           \
  do {                                                                                  \
    const std::string required = braze::environment_variable("BRAZE_REQUIRE_GPU");      \
    if (required.empty() || required == "0") GTEST_SKIP() << (reason);                  \
    FAIL() << "BRAZE_REQUIRE_GPU is set, and this test would be skipped: " << (reason); \
  } while (false)
