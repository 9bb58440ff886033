set(braze_sources ${PROJECT_SOURCE_DIR}/src/braze)

# Reading the standard library's headers takes a third of a build, so targets with the same flags share one copy that is
# read already: that of the first to name `group`. A compiler cache does without.
function(braze_precompile target group)
  get_property(owner GLOBAL PROPERTY braze_precompiled_${group})
  if(CMAKE_CXX_COMPILER_LAUNCHER)
    return()
  elseif(owner)
    target_precompile_headers(${target} REUSE_FROM ${owner})
  else()
    set_property(GLOBAL PROPERTY braze_precompiled_${group} ${target})
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <chrono> <cmath> <condition_variable> <deque>
      <filesystem> <functional> <list> <map> <memory> <mutex> <numeric> <optional> <random> <set> <span> <string> <thread>
      <unordered_map> <variant> <vector> <fmt/core.h> ${ARGN})
  endif()
endfunction()

# A static library of a folder's sources. Those in a subfolder named `cuda` need the toolkit's headers.
function(braze_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" USES)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${braze_sources}/${name}/*.cpp)
  if(NOT BRAZE_HAS_CUDA)
    list(FILTER sources EXCLUDE REGEX "/cuda/")
  endif()
  add_library(braze_${name} STATIC ${sources})
  list(TRANSFORM layer_USES PREPEND braze_)
  target_include_directories(braze_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_compile_features(braze_${name} INTERFACE cxx_std_20)
  target_link_libraries(braze_${name} PUBLIC ${layer_USES} PRIVATE $<BUILD_INTERFACE:braze_settings>)
  if(layer_USES) # The lowest layer has macros of its own, which would bind the others.
    braze_precompile(braze_${name} layers)
  endif()
endfunction()

# The JSON library is all headers, so a program that links the installed layers doesn't need it.
function(braze_use_json)
  foreach(layer IN LISTS ARGN)
    target_link_libraries(braze_${layer} PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
  endforeach()
endfunction()

# Builds the text of kernel sources into `target`, so that an installed compiler needs no files beside it.
function(braze_embed target)
  cmake_parse_arguments(PARSE_ARGV 1 embed "" "" GLOB)
  list(TRANSFORM embed_GLOB PREPEND ${braze_sources}/)
  file(GLOB files CONFIGURE_DEPENDS ${embed_GLOB})
  set(output ${PROJECT_BINARY_DIR}/generated/embedded_files.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" -DROOT=${PROJECT_SOURCE_DIR}/src -DOUTPUT=${output}
            -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    DEPENDS ${files} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
