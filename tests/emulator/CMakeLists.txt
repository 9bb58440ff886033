# Stand-ins for the driver and NVRTC, in a folder of their own. docs/internals/development.md says what they are for.
add_library(emulated_driver SHARED driver.cpp instructions.cpp threads.cpp)
set_target_properties(emulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default)
# A fortified longjmp refuses to change stacks.
target_compile_options(emulated_driver PRIVATE -O3 -U_FORTIFY_SOURCE)
target_include_directories(emulated_driver PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(emulated_driver PRIVATE braze_settings ${CMAKE_DL_LIBS})

add_library(emulated_nvrtc SHARED nvrtc.cpp)
set_target_properties(emulated_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13 CXX_VISIBILITY_PRESET default)
target_link_libraries(emulated_nvrtc PRIVATE braze_support braze_settings)

add_custom_target(emulator DEPENDS emulated_driver emulated_nvrtc)
