file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(braze-worker ${sources})
target_link_libraries(braze-worker PRIVATE braze_tuner braze_settings nlohmann_json::nlohmann_json)
set_target_properties(braze-worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Its loops over whole tensors need vectorising.
set_source_files_properties(comparison.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

if(NOT SKBUILD)
  set_target_properties(braze-worker PROPERTIES EXPORT_NAME worker)
  install(TARGETS braze-worker EXPORT compiler)
endif()
