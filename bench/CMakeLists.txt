find_package(benchmark REQUIRED)

add_executable(opcheck_bench primitives.cpp)
target_link_libraries(opcheck_bench PRIVATE opcheck_internals benchmark::benchmark)
