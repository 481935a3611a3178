# The linker keeps one copy of each weak function. One that was built for AVX-512, outside that instruction
# set's namespace, could end up running on a processor without it.
execute_process(COMMAND ${NM} --defined-only ${OBJECTS} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " W [^\n]*" weak "${symbols}")
if(NOT weak)
  message(FATAL_ERROR "nm listed no weak function at all, so this check is blind")
endif()
list(FILTER weak EXCLUDE REGEX "avx2|avx512|__clang_call_terminate")
if(weak)
  message(FATAL_ERROR "Shared across instruction sets: ${weak}")
endif()
