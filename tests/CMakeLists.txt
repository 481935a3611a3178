find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(opcheck_tests ${test_sources})
target_include_directories(opcheck_tests PRIVATE .)
target_link_libraries(opcheck_tests PRIVATE opcheck_internals opcheck_fuzz_targets GTest::gtest_main PkgConfig::mpfr)
target_compile_definitions(opcheck_tests PRIVATE
  OPCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}" OPCHECK_PROGRAM="$<TARGET_FILE:opcheck>")
# The work is done in the library, so optimising the tests would only slow their build.
target_compile_options(opcheck_tests PRIVATE -O0)
opcheck_compile_by_folder(opcheck_tests)
add_dependencies(opcheck_tests opcheck)
opcheck_add_plugin(faulty_plugin backends/faulty_plugin.c)
target_link_libraries(faulty_plugin PRIVATE m)
add_dependencies(opcheck_tests faulty_plugin)
opcheck_add_plugin(tunable_plugin regression/tunable_plugin.c)
target_link_libraries(tunable_plugin PRIVATE m)
opcheck_add_plugin(fault_injector faults/injector.c)
target_link_libraries(fault_injector PRIVATE ${CMAKE_DL_LIBS})
gtest_discover_tests(opcheck_tests DISCOVERY_MODE PRE_TEST)

if(TARGET native_avx2)
  add_test(NAME NativeKernels.ShareNoCodeAcrossInstructionSets
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:native_avx2>;$<TARGET_OBJECTS:native_avx512>"
            -P ${CMAKE_CURRENT_SOURCE_DIR}/reference/no_shared_code.cmake)
endif()
