# What the compiler and the programs need, and the runtime doesn't.
find_package(CLI11 2.1 REQUIRED)
find_package(Protobuf 3.21 REQUIRED)
if(BRAZE_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
endif()

function(braze_python_package_folder package result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} lacks the ${package} package. Run `make build`, or `pip install ${package}`.")
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

# ONNX's schema, in a protobuf package of our own, so that it can share a process with any other copy.
braze_python_package_folder(onnx onnx_folder)
set(proto_folder ${PROJECT_BINARY_DIR}/generated)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${onnx_folder}/onnx-ml.proto)
file(READ ${onnx_folder}/onnx-ml.proto schema)
string(REPLACE "package onnx;" "package braze.proto;" schema "${schema}")
file(WRITE ${proto_folder}/braze_onnx.proto.new "${schema}")
file(COPY_FILE ${proto_folder}/braze_onnx.proto.new ${proto_folder}/braze_onnx.proto ONLY_IF_DIFFERENT)
add_custom_command(
  OUTPUT ${proto_folder}/braze_onnx.pb.cc ${proto_folder}/braze_onnx.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:. braze_onnx.proto
  WORKING_DIRECTORY ${proto_folder}
  DEPENDS ${proto_folder}/braze_onnx.proto)
add_library(braze_onnx_proto STATIC ${proto_folder}/braze_onnx.pb.cc)
target_include_directories(braze_onnx_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${proto_folder}>)
target_link_libraries(braze_onnx_proto PUBLIC protobuf::libprotobuf-lite)

# Where `make build` puts CUTLASS's headers. They are read when a model is compiled, so they may be missing now.
# A wheel is built in a temporary folder, whose name anyone may take afterwards.
if(NOT SKBUILD)
  set_property(SOURCE src/braze/backends/cutlass/nvcc.cpp PROPERTY COMPILE_DEFINITIONS
    BRAZE_FETCHED_CUTLASS="${PROJECT_SOURCE_DIR}/.venv/cutlass/cutlass_library/source")
endif()
