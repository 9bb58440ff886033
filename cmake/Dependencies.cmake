# Everything comes from what is installed: configuring never touches the network.
find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# Only CUDA's headers are needed here. Its libraries are loaded at run time.
set(BRAZE_HAS_CUDA OFF)
if(BRAZE_CUDA)
  find_package(CUDAToolkit 13 QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_VERSION_MAJOR EQUAL 13)
    set(BRAZE_HAS_CUDA ON)
    cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH cuda_root)
    target_include_directories(braze_settings SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
    target_compile_definitions(braze_settings INTERFACE BRAZE_HAS_CUDA BRAZE_CUDA_ROOT="${cuda_root}")
  else()
    message(STATUS "No CUDA 13 toolkit was found, so only the CPU backend is built. Set CUDAToolkit_ROOT to name one.")
  endif()
endif()
