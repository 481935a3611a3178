# What workers need at run time. It lies in libexec/opcheck, both here and under an install's prefix.
set(runtime ${PROJECT_BINARY_DIR}/libexec/opcheck)

# For a project that adds this folder. Only its programs hold the path, so opcheck's own can move.
add_library(opcheck_for_projects INTERFACE)
add_library(opcheck::opcheck ALIAS opcheck_for_projects)
target_link_libraries(opcheck_for_projects INTERFACE opcheck_library)
target_compile_definitions(opcheck_for_projects INTERFACE OPCHECK_RUNTIME_FOLDER="${runtime}")

file(MAKE_DIRECTORY ${runtime}/python)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/opcheck ${runtime}/python/opcheck SYMBOLIC)

enable_language(C)
find_path(dlpack_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
add_library(opcheck_plugin_interface INTERFACE)
add_library(opcheck::plugin ALIAS opcheck_plugin_interface)
target_include_directories(opcheck_plugin_interface INTERFACE ${PROJECT_SOURCE_DIR}/include ${dlpack_INCLUDE_DIR})

add_executable(opcheck_plugin_host src/plugin_host/main.cpp src/plugin_host/used_files.cpp)
set_target_properties(opcheck_plugin_host PROPERTIES OUTPUT_NAME plugin-host RUNTIME_OUTPUT_DIRECTORY ${runtime})
target_include_directories(opcheck_plugin_host PRIVATE src)
target_link_libraries(opcheck_plugin_host PRIVATE opcheck::plugin nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_dependencies(opcheck_library opcheck_plugin_host)

# The plugin build/<name>.so, from the sources that follow.
function(opcheck_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE opcheck::plugin)
endfunction()
