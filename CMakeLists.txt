cmake_minimum_required(VERSION 3.22)
project(opcheck VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Finds the operator calls that a sound kernel could not have produced")

option(OPCHECK_BUILD_TESTS "Build the tests (needs GoogleTest)" ${PROJECT_IS_TOP_LEVEL})
option(OPCHECK_BUILD_BENCHMARKS "Build the benchmarks (needs Google Benchmark)" ${PROJECT_IS_TOP_LEVEL})
option(OPCHECK_WARNINGS_AS_ERRORS "Stop at any compiler warning" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)  # So that the library can be linked into a Python module
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A fused multiply-add rounds once, so letting the compiler choose would make results depend on the build.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off $<$<BOOL:${OPCHECK_WARNINGS_AS_ERRORS}>:-Werror>)
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
# From version 13, GCC suspects every lookup that takes a temporary key and returns a reference.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference>)
endif()

include(cmake/dependencies.cmake)
include(cmake/sanitizers.cmake)
include(cmake/unity.cmake)
include(cmake/native_kernels.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|plugin_host|python|reference/native|backends/onednn)/[^/]*$")

# Apart, so that the headers beside another oneDNN reach no other file.
file(GLOB onednn_sources CONFIGURE_DEPENDS src/backends/onednn/*.cpp)
add_library(onednn_backend OBJECT ${onednn_sources})
target_include_directories(onednn_backend PRIVATE include src)
target_link_libraries(onednn_backend PRIVATE fmt::fmt onednn OpenMP::OpenMP_CXX)

add_library(opcheck_library STATIC ${library_sources} ${native_objects} $<TARGET_OBJECTS:onednn_backend>)
set_target_properties(opcheck_library PROPERTIES OUTPUT_NAME opcheck)
target_compile_features(opcheck_library PUBLIC cxx_std_20)
target_include_directories(opcheck_library PUBLIC include PRIVATE src)
target_include_directories(opcheck_library SYSTEM PRIVATE ${rapidjson_INCLUDE_DIR})
target_link_libraries(opcheck_library PRIVATE
  Eigen3::Eigen fmt::fmt nlohmann_json::nlohmann_json ${onednn_libraries} OpenMP::OpenMP_CXX
  PkgConfig::minizip PkgConfig::mpfr deflate Threads::Threads vector_maths)
target_compile_definitions(opcheck_library PRIVATE EIGEN_DONT_PARALLELIZE OPCHECK_VERSION="${PROJECT_VERSION}")
set_source_files_properties(src/tensor/shape.cpp PROPERTIES COMPILE_OPTIONS -O3)

include(cmake/embedded_files.cmake)
include(cmake/workers.cmake)

# For the program, the tests and the benchmarks, which also use the headers in src/.
add_library(opcheck_internals INTERFACE)
target_include_directories(opcheck_internals INTERFACE src)
target_link_libraries(opcheck_internals INTERFACE opcheck_library fmt::fmt nlohmann_json::nlohmann_json)

file(GLOB program_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(opcheck ${program_sources})
target_link_libraries(opcheck PRIVATE opcheck_internals CLI11::CLI11)
set_source_files_properties(src/cli/flags.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

foreach(target onednn_backend opcheck_library opcheck)
  opcheck_compile_by_folder(${target})
endforeach()

include(cmake/install.cmake)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/debian_package.cmake)
  include(cmake/python_module.cmake)
  add_subdirectory(examples)
endif()
if(OPCHECK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(fuzz)
  add_subdirectory(tests)
endif()
if(OPCHECK_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
