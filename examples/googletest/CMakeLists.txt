# A project of its own, which uses an installed opcheck: see docs/library.md.
cmake_minimum_required(VERSION 3.22)
project(kernels LANGUAGES CXX)

find_package(GTest REQUIRED)
find_package(opcheck 0.1 REQUIRED)

add_executable(kernels_test kernels_test.cpp)
target_link_libraries(kernels_test PRIVATE opcheck::opcheck GTest::gtest_main)
target_compile_definitions(kernels_test PRIVATE SHARE="${opcheck_DIR}/../../../share")
