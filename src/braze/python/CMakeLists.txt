braze_python_package_folder(nanobind nanobind_folder)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_folder}/cmake)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE braze_compiler braze_profiler braze_settings)
# Braze's own symbols stay private, so that they can't clash with another module's.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

# build/python/braze is a package that can be imported: the module, and links to the Python sources and subpackages.
set(package ${PROJECT_BINARY_DIR}/python/braze)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB old_links ${package}/*)
file(GLOB scripts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/braze/*)
list(FILTER scripts EXCLUDE REGEX "/__pycache__$")
foreach(link IN LISTS old_links)
  if(NOT EXISTS ${link})
    file(REMOVE ${link})
  endif()
endforeach()
foreach(script IN LISTS scripts)
  cmake_path(GET script FILENAME name)
  file(CREATE_LINK ${script} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION braze)
endif()
