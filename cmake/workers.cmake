# What workers need at run time. It lies in libexec/opcheck, both here and under an install's prefix.
set(runtime ${PROJECT_BINARY_DIR}/libexec/opcheck)
set_source_files_properties(src/backends/worker/launch.cpp PROPERTIES COMPILE_DEFINITIONS
  "OPCHECK_BUILT_RUNTIME=\"${runtime}\";OPCHECK_INSTALLED_RUNTIME=\"${CMAKE_INSTALL_PREFIX}/libexec/opcheck\"")

file(MAKE_DIRECTORY ${runtime}/python)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/opcheck ${runtime}/python/opcheck SYMBOLIC)
install(DIRECTORY python/opcheck DESTINATION libexec/opcheck/python PATTERN __pycache__ EXCLUDE)

enable_language(C)
find_path(dlpack_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
add_library(opcheck_plugin_interface INTERFACE)
add_library(opcheck::plugin ALIAS opcheck_plugin_interface)
target_include_directories(opcheck_plugin_interface INTERFACE ${PROJECT_SOURCE_DIR}/include ${dlpack_INCLUDE_DIR})
install(FILES include/opcheck/plugin.h DESTINATION include/opcheck)

add_executable(opcheck_plugin_host src/plugin_host/main.cpp)
set_target_properties(opcheck_plugin_host PROPERTIES OUTPUT_NAME plugin-host RUNTIME_OUTPUT_DIRECTORY ${runtime})
target_include_directories(opcheck_plugin_host PRIVATE src)
target_link_libraries(opcheck_plugin_host PRIVATE opcheck::plugin nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_dependencies(opcheck_library opcheck_plugin_host)
install(TARGETS opcheck_plugin_host DESTINATION libexec/opcheck)

# The plugin build/<name>.so, from the sources that follow.
function(opcheck_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE opcheck::plugin)
endfunction()
