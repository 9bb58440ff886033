# What `cmake --install` gives find_package(braze). The programs install themselves, each in its own folder.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/braze)

# Each component has an export set, so that a program that only runs models never looks for protobuf.
function(braze_install_component component)
  foreach(name IN LISTS ARGN)
    set_target_properties(braze_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS braze_${name} EXPORT ${component} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endforeach()
  install(EXPORT ${component} NAMESPACE braze:: FILE braze-${component}.cmake DESTINATION ${package_folder})
endfunction()

set(runtime_layers support shape plan engine runtime)
braze_install_component(runtime ${runtime_layers})
foreach(layer IN LISTS runtime_layers)
  file(GLOB headers CONFIGURE_DEPENDS ${braze_sources}/${layer}/*.h)
  install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/braze/${layer})
endforeach()

if(BRAZE_COMPILER)
  braze_install_component(compiler graph onnx_proto frontends passes fusion backends tuner compiler)
  install(FILES ${braze_sources}/compiler/compiler.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/braze/compiler)
  install(FILES ${braze_sources}/passes/quantize_report.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/braze/passes)
endif()

configure_file(${CMAKE_CURRENT_LIST_DIR}/braze-config.cmake.in generated/braze-config.cmake @ONLY)
write_basic_package_version_file(generated/braze-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/generated/braze-config.cmake ${PROJECT_BINARY_DIR}/generated/braze-config-version.cmake
              ${CMAKE_CURRENT_LIST_DIR}/Libraries.cmake
        DESTINATION ${package_folder})
