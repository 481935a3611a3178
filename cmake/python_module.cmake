# The extension module, if Python's headers and nanobind are found. Python_EXECUTABLE chooses the interpreter.
# With PYTHONPATH=build/python, that interpreter has the whole package without installing it.
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 3 CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "Python's headers or nanobind are missing. On Debian, install python3-dev")
  endif()
  message(STATUS "The Python module is not built: it needs Python's headers and nanobind")
  return()
endif()

# `opcheck run` ends in Python, so the module reads options and writes reports as the program does.
nanobind_add_module(opcheck_python NB_SUPPRESS_WARNINGS src/python/module.cpp src/python/run.cpp
  src/cli/common_flags.cpp src/cli/flags.cpp src/cli/output.cpp src/cli/run_request.cpp)
opcheck_compile_by_folder(opcheck_python)
target_compile_options(nanobind-static PRIVATE -w)
set_target_properties(opcheck_python PROPERTIES
  OUTPUT_NAME _opcheck LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python INSTALL_RPATH_USE_LINK_PATH ON)
target_link_libraries(opcheck_python PRIVATE opcheck_internals CLI11::CLI11)
# Other modules in the process may hold other versions of the same templates.
target_link_options(opcheck_python PRIVATE LINKER:--exclude-libs,ALL)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/opcheck ${PROJECT_BINARY_DIR}/python/opcheck SYMBOLIC)
add_custom_command(TARGET opcheck_python POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
  $<TARGET_FILE:opcheck_python> ${runtime}/python/$<TARGET_FILE_NAME:opcheck_python>)

# What a wheel holds beside the package. The program finds its workers as it does under any other prefix.
set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
install(TARGETS opcheck_python DESTINATION . ${in_wheel})
install(TARGETS opcheck DESTINATION opcheck/program/bin ${in_wheel})
install(TARGETS opcheck_plugin_host DESTINATION opcheck/program/libexec/opcheck ${in_wheel})
install(DIRECTORY python/opcheck DESTINATION opcheck/program/libexec/opcheck/python ${in_wheel}
  PATTERN __pycache__ EXCLUDE)
install(DIRECTORY cases/demo cases/quick cases/full DESTINATION opcheck/program/share/opcheck/cases ${in_wheel})
install(FILES include/opcheck/plugin.h DESTINATION opcheck/program/include/opcheck ${in_wheel})
