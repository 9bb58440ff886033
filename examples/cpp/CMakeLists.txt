# A project of its own, built against an installed Braze. See docs/install.md.
cmake_minimum_required(VERSION 3.25)
project(braze_examples LANGUAGES CXX)

find_package(braze 0.1 REQUIRED COMPONENTS runtime OPTIONAL_COMPONENTS compiler)

add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE braze::runtime)

if(braze_compiler_FOUND)
  add_executable(compile_model compile_model.cpp)
  target_link_libraries(compile_model PRIVATE braze::compiler)
  braze_copy_worker(compile_model)
endif()
