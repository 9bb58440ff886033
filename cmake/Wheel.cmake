# A wheel carries the shared libraries that it links, but for the C and C++ runtimes. Debian has no static fmt or
# ISA-L, and its static protobuf can't go into a module.
#
# The programs and the package are installed an unknown distance apart, so each gets a copy.
set(beside_programs libexec/braze)
set_target_properties(_core braze braze-worker PROPERTIES
  INSTALL_RPATH "$ORIGIN/libs;$ORIGIN/../${beside_programs}" INSTALL_RPATH_USE_LINK_PATH OFF)

# The worker is beside each thing that starts it.
install(TARGETS _core braze-worker RUNTIME_DEPENDENCY_SET of_package DESTINATION braze)
install(TARGETS braze braze-worker RUNTIME_DEPENDENCY_SET of_programs DESTINATION ${SKBUILD_SCRIPTS_DIR})
set(runtimes PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+))\\.so")
install(RUNTIME_DEPENDENCY_SET of_package ${runtimes} DESTINATION braze/libs)
install(RUNTIME_DEPENDENCY_SET of_programs ${runtimes} DESTINATION ${SKBUILD_DATA_DIR}/${beside_programs})
