# Builds src/reference/native/ once for each instruction set, and lists the objects in native_objects.

file(GLOB native_sources CONFIGURE_DEPENDS src/reference/native/*.cpp)
set_source_files_properties(src/reference/native/product.cpp src/reference/native/screen.cpp
  PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

function(opcheck_native_kernels isa)
  add_library(native_${isa} OBJECT ${native_sources})
  target_include_directories(native_${isa} PRIVATE src)
  target_compile_definitions(native_${isa} PRIVATE OPCHECK_ISA=${isa})
  # errno and traps are never read. Giving them up changes no value, and lets branches vectorise.
  target_compile_options(native_${isa} PRIVATE -O3 -fopenmp-simd -fno-math-errno -fno-trapping-math -Wno-psabi ${ARGN})
  target_link_libraries(native_${isa} PRIVATE vector_maths)
  set(native_objects ${native_objects} $<TARGET_OBJECTS:native_${isa}> PARENT_SCOPE)
endfunction()

opcheck_native_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  opcheck_native_kernels(avx2 -mavx2 -mfma -mf16c)
  opcheck_native_kernels(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c -mprefer-vector-width=512)
endif()
