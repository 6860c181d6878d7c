# Built only on request.
add_executable(executors_bench EXCLUDE_FROM_ALL executors.cc ../examples/multi/layer_table.cc
                                                ../examples/multi/workload.cc)
target_link_libraries(executors_bench PRIVATE ingot_example_common)
add_executable(gpu_serving_bench EXCLUDE_FROM_ALL gpu_serving.cc)
target_link_libraries(gpu_serving_bench PRIVATE ingot_example_common)
foreach(name cpu_scaling cpu_sizes lengths)
  add_executable(${name}_bench EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(${name}_bench PRIVATE ingot_example_common)
endforeach()
