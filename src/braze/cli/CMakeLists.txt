file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(braze ${sources})
target_link_libraries(braze PRIVATE braze_compiler braze_profiler braze_settings CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(braze PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Neither does anything that takes time, and optimising their libraries' templates would triple their build time.
set_source_files_properties(parse.cpp bench.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(NOT SKBUILD)
  install(TARGETS braze)
endif()
