# What workers need at run time. It lies in libexec/opcheck, both here and under an install's prefix.
set(runtime ${PROJECT_BINARY_DIR}/libexec/opcheck)
set_source_files_properties(src/backends/worker/launch.cpp PROPERTIES COMPILE_DEFINITIONS
  "OPCHECK_BUILT_RUNTIME=\"${runtime}\";OPCHECK_INSTALLED_RUNTIME=\"${CMAKE_INSTALL_PREFIX}/libexec/opcheck\"")

file(MAKE_DIRECTORY ${runtime}/python)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/opcheck ${runtime}/python/opcheck SYMBOLIC)
install(DIRECTORY python/opcheck DESTINATION libexec/opcheck/python PATTERN __pycache__ EXCLUDE)
