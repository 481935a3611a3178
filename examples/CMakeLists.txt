find_package(OpenCL QUIET)
if(OpenCL_FOUND)
  opcheck_add_plugin(opencl_plugin opencl/plugin.c)
  target_link_libraries(opencl_plugin PRIVATE OpenCL::OpenCL)
  add_dependencies(opcheck opencl_plugin)  # So that a plain `make` builds it
else()
  message(STATUS "No OpenCL, so the example plugin is not built")
endif()

# .ci/packaging builds this example against an install. Here it only gets an entry for clang-tidy and editors.
if(OPCHECK_BUILD_TESTS)
  find_package(GTest REQUIRED)
  add_library(googletest_example OBJECT EXCLUDE_FROM_ALL googletest/kernels_test.cpp)
  target_link_libraries(googletest_example PRIVATE opcheck::opcheck GTest::gtest)
  target_compile_definitions(googletest_example PRIVATE SHARE="")
endif()
