find_package(OpenCL QUIET)
if(OpenCL_FOUND)
  opcheck_add_plugin(opencl_plugin opencl/plugin.c)
  target_link_libraries(opencl_plugin PRIVATE OpenCL::OpenCL)
  add_dependencies(opcheck opencl_plugin)  # So that a plain `make` builds it
else()
  message(STATUS "No OpenCL, so the example plugin is not built")
endif()
