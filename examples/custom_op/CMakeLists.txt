# A project of its own: cmake -S examples/custom_op -B BUILD, with Ingot installed or on CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.25)
project(soft_shrink LANGUAGES CXX)

if(NOT TARGET ingot::ingot)
  find_package(ingot REQUIRED)
endif()
add_executable(soft_shrink soft_shrink.cc cuda_kernel.cc)
target_link_libraries(soft_shrink PRIVATE ingot::ingot ${CMAKE_DL_LIBS})
