# Built only on request.
add_executable(executors_bench EXCLUDE_FROM_ALL executors.cc ../examples/multi/layer_table.cc
                                                ../examples/multi/workload.cc)
target_link_libraries(executors_bench PRIVATE ingot_example_common)
add_executable(gpu_serving_bench EXCLUDE_FROM_ALL gpu_serving.cc)
target_link_libraries(gpu_serving_bench PRIVATE ingot_example_common)
