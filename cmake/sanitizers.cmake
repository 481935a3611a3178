# Instrumented builds. One build serves both the tests and the fuzzers: see .ci/sanitizers.
set(OPCHECK_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")
option(OPCHECK_BUILD_FUZZERS "Build the libFuzzer program (needs Clang)" OFF)

set(exemptions ${CMAKE_CURRENT_LIST_DIR}/sanitizer_exemptions.txt)
if(OPCHECK_SANITIZE)
  add_compile_options(-fsanitize=${OPCHECK_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer
                      $<$<CXX_COMPILER_ID:Clang>:-fsanitize-ignorelist=${exemptions}>)
  add_link_options(-fsanitize=${OPCHECK_SANITIZE})
  # The address sanitizer does not see an index that is beyond a container's size but within its capacity.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
endif()
if(OPCHECK_BUILD_FUZZERS)
  add_compile_options(-fsanitize=fuzzer-no-link -fsanitize-coverage-ignorelist=${exemptions})
endif()
