set(page_files page/page.html page/page.css page/page.js)
set(page_source ${PROJECT_BINARY_DIR}/generated/profile_page.cpp)
add_custom_command(
  OUTPUT ${page_source}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${page_source} -P ${CMAKE_CURRENT_SOURCE_DIR}/page/embed.cmake
  DEPENDS ${page_files} page/embed.cmake
  VERBATIM)
add_library(braze_profile_page STATIC ${page_source})
target_include_directories(braze_profile_page PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(braze_profiler PRIVATE braze_profile_page Boost::headers nlohmann_json::nlohmann_json)

# Toolkits keep CUPTI's headers beside the others, or in extras/, or lack them.
if(BRAZE_HAS_CUDA)
  find_path(cupti_headers cupti_activity.h NO_CACHE NO_DEFAULT_PATH
            PATHS ${CUDAToolkit_INCLUDE_DIRS} ${cuda_root}/extras/CUPTI/include)
  if(cupti_headers)
    target_include_directories(braze_profiler SYSTEM PRIVATE ${cupti_headers})
    target_compile_definitions(braze_profiler PRIVATE BRAZE_HAS_CUPTI)
  else()
    message(STATUS "The CUDA toolkit lacks CUPTI's headers, so `braze profile` will use device events.")
  endif()
endif()
