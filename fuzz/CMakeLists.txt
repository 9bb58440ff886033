# One libFuzzer program for each parser. `make fuzz` configures this, with clang and fuzz/toolchain.cmake.
add_library(fuzz_harness OBJECT harness.cpp)
target_link_libraries(fuzz_harness PUBLIC braze_support PRIVATE braze_settings)

function(braze_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness braze_settings ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

# The tuner's layer would bring every backend with it.
add_library(fuzzed_timings STATIC ${braze_sources}/tuner/timings.cpp ${braze_sources}/tuner/cache.cpp
                                  ${braze_sources}/tuner/measurement.cpp)
target_link_libraries(fuzzed_timings PUBLIC braze_plan PRIVATE braze_settings nlohmann_json::nlohmann_json)

braze_fuzzer(artifact braze_plan)
braze_fuzzer(npy)
braze_fuzzer(onnx braze_frontends braze_onnx_proto)
braze_fuzzer(safetensors braze_frontends)
braze_fuzzer(timings fuzzed_timings)
