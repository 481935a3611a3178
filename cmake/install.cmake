# What `cmake --install` puts under a prefix. No installed file holds the prefix, so it can move.
include(CMakePackageConfigHelpers)
include(cmake/linked_files.cmake)

set(generated ${PROJECT_BINARY_DIR}/generated)

install(TARGETS opcheck DESTINATION bin)
install(TARGETS opcheck_plugin_host DESTINATION libexec/opcheck)
install(DIRECTORY python/opcheck DESTINATION libexec/opcheck/python PATTERN __pycache__ EXCLUDE)
install(DIRECTORY cases/demo cases/quick cases/full DESTINATION share/opcheck/cases)
install(DIRECTORY schemas DESTINATION share/opcheck)
# For libraries outside the system's folders, such as conda's.
set_target_properties(opcheck opcheck_plugin_host PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(FILES README.md LICENSE NOTICE DESTINATION share/doc/opcheck)
install(DIRECTORY docs examples DESTINATION share/doc/opcheck PATTERN __pycache__ EXCLUDE)
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(TARGET opcheck POST_BUILD
    COMMAND opcheck __manual > ${generated}/opcheck.1 BYPRODUCTS ${generated}/opcheck.1 VERBATIM)
  install(FILES ${generated}/opcheck.1 DESTINATION share/man/man1)
endif()
install(FILES packaging/completion/opcheck.bash DESTINATION share/bash-completion/completions RENAME opcheck)
install(FILES packaging/completion/_opcheck DESTINATION share/zsh/site-functions)
install(FILES packaging/completion/opcheck.fish DESTINATION share/fish/vendor_completions.d)

# For find_package(opcheck).
install(TARGETS opcheck_library DESTINATION lib)
install(DIRECTORY include/opcheck DESTINATION include)
opcheck_linked_files(opcheck_library linked_files)
list(REMOVE_DUPLICATES linked_files)
configure_file(packaging/opcheck-config.cmake.in ${generated}/opcheck-config.cmake @ONLY)
write_basic_package_version_file(${generated}/opcheck-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/opcheck-config.cmake ${generated}/opcheck-config-version.cmake
  DESTINATION lib/cmake/opcheck)
