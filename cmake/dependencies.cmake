include(CheckCXXSourceCompiles)

# With conda's compiler, CMake would pair the system's headers with conda's libraries.
set(conda "$ENV{CONDA_PREFIX}")
cmake_path(IS_PREFIX conda "${CMAKE_CXX_COMPILER}" compiler_is_condas)
if(conda AND compiler_is_condas)
  list(APPEND CMAKE_PREFIX_PATH "${conda}")
endif()

find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)  # Its <fmt/core.h> has fmt::format only on request
  target_compile_definitions(fmt::fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE)
endif()
find_package(nlohmann_json 3.10 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_path(rapidjson_INCLUDE_DIR rapidjson/reader.h REQUIRED)  # Its CMake file differs between versions
pkg_check_modules(minizip REQUIRED IMPORTED_TARGET minizip)
pkg_check_modules(mpfr REQUIRED IMPORTED_TARGET mpfr)

# The target `name`, from one header and one library. Set <name>_ROOT to prefer a copy under that prefix.
function(opcheck_import name header library)
  find_path(${name}_INCLUDE_DIR ${header} HINTS ${${name}_ROOT}/include REQUIRED)
  find_library(${name}_LIBRARY ${library} HINTS ${${name}_ROOT}/lib REQUIRED)
  add_library(${name} UNKNOWN IMPORTED)
  set_target_properties(${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

# Debian's CMake file for oneDNN asks for OpenCL, which nothing here uses.
opcheck_import(onednn oneapi/dnnl/dnnl.hpp dnnl)
set(onednn_libraries ${onednn_LIBRARY})
if(EXISTS "${onednn_ROOT}/lib/libstdc++.so")  # conda's oneDNN needs conda's newer C++ runtime
  list(APPEND onednn_libraries "${onednn_ROOT}/lib/libstdc++.so")
endif()
opcheck_import(deflate libdeflate.h deflate)
opcheck_import(vector_maths sleef.h sleef)

set(CMAKE_REQUIRED_LIBRARIES mvec)
check_cxx_source_compiles("
  extern \"C\" void _ZGVdN4v_erfc(), _ZGVeN8v_erfc();
  int main() { _ZGVdN4v_erfc(); _ZGVeN8v_erfc(); }" OPCHECK_GLIBC_HAS_ERFC)
unset(CMAKE_REQUIRED_LIBRARIES)
if(OPCHECK_GLIBC_HAS_ERFC)
  target_compile_definitions(vector_maths INTERFACE OPCHECK_GLIBC_HAS_ERFC)
  target_link_libraries(vector_maths INTERFACE mvec)
endif()
