add_library(braze_estimates STATIC matmuls.cpp stored_timings.cpp)
target_include_directories(braze_estimates PUBLIC ..)
target_link_libraries(braze_estimates PUBLIC braze_compiler braze_settings)
target_compile_definitions(braze_estimates PUBLIC BRAZE_TIMINGS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

add_executable(braze-estimates main.cpp)
target_link_libraries(braze-estimates PRIVATE braze_estimates)
set_target_properties(braze-estimates PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(braze-estimates braze-worker)
