# The tests replay what the fuzzers found through the same targets, so those are part of every build.
add_library(opcheck_fuzz_targets STATIC formats.cpp indexes.cpp operators.cpp support.cpp targets.cpp)
target_link_libraries(opcheck_fuzz_targets PUBLIC opcheck_internals)

add_library(opcheck_fuzz_main OBJECT EXCLUDE_FROM_ALL main.cpp mutate.cpp)
target_link_libraries(opcheck_fuzz_main PUBLIC opcheck_fuzz_targets)
add_executable(opcheck_fuzz_seeds EXCLUDE_FROM_ALL seeds.cpp)
target_link_libraries(opcheck_fuzz_seeds PRIVATE opcheck_fuzz_targets)

if(OPCHECK_BUILD_FUZZERS)
  target_compile_options(opcheck_fuzz_main PRIVATE -fno-sanitize=all)
  add_executable(opcheck_fuzz)
  target_link_libraries(opcheck_fuzz PRIVATE opcheck_fuzz_main)
  target_link_options(opcheck_fuzz PRIVATE -fsanitize=fuzzer)
else()
  foreach(target opcheck_fuzz_targets opcheck_fuzz_seeds)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
endif()
