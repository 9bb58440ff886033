find_package(GTest REQUIRED)
include(GoogleTest)

# One program for each folder here, linked with the layer of its name, so that a change rebuilds little.
file(GLOB folders LIST_DIRECTORIES true CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(layer IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(${layer}_tests ${sources})
  target_include_directories(${layer}_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${layer}_tests PRIVATE braze_${layer} braze_settings GTest::gtest_main)
  target_compile_options(${layer}_tests PRIVATE -O0)
  if(NOT layer STREQUAL "compiler") # It has macros of its own.
    braze_precompile(${layer}_tests tests <gtest/gtest.h>)
  endif()
  # mallinfo2 counts the freed blocks in glibc's per-thread caches as in use, so their filling would look like a leak.
  gtest_discover_tests(${layer}_tests DISCOVERY_MODE PRE_TEST
                       PROPERTIES ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
endforeach()

# With the GPU hidden and required, each of its tests must fail, and say why.
add_test(NAME RequireGpu.TurnsEachSkipIntoAFailure COMMAND tuner_tests --gtest_filter=*/gpu:*/Gpu*)
set_tests_properties(RequireGpu.TurnsEachSkipIntoAFailure PROPERTIES
  ENVIRONMENT "BRAZE_REQUIRE_GPU=1;CUDA_VISIBLE_DEVICES="
  PASS_REGULAR_EXPRESSION "BRAZE_REQUIRE_GPU is set" FAIL_REGULAR_EXPRESSION "SKIPPED")
