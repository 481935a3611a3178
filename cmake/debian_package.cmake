# `cpack` in the build folder makes a .deb for this release of Debian or Ubuntu.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_CONTACT "The opcheck authors")
set(CPACK_PACKAGE_DESCRIPTION
  "opcheck takes the operator calls captured from a model, recomputes each with a
high-precision reference, and names the cause of those that are wrong.
The package holds the program, its suites and the C++ library.")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/packaging/debian_layout.cmake)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS python3-numpy)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libdlpack-dev, libgtest-dev")
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
