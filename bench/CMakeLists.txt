find_package(benchmark REQUIRED)

add_executable(opcheck_bench primitives.cpp)
target_link_libraries(opcheck_bench PRIVATE opcheck_internals benchmark::benchmark)

add_executable(library_findings EXCLUDE_FROM_ALL findings/libraries.cpp)
target_link_libraries(library_findings PRIVATE Eigen3::Eigen onednn ${onednn_libraries})

add_executable(emulate_dump EXCLUDE_FROM_ALL emulate_dump.cpp)
target_link_libraries(emulate_dump PRIVATE opcheck_internals)
