# One program per folder of C++ tests: build/bin/FOLDER_test.
ingot_find_package(GTest "libgtest-dev libgmock-dev")

file(GLOB support CONFIGURE_DEPENDS support/*.cc)
add_library(ingot_test_support STATIC ${support})
target_include_directories(ingot_test_support PUBLIC .)
target_link_libraries(ingot_test_support PUBLIC ingot_internal GTest::gtest)

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cc)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
add_custom_target(ingot_tests)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${folder}_test ${sources})
  # The time goes into the library, so optimising the tests would only lengthen the build.
  target_compile_options(${folder}_test PRIVATE -O0)
  target_link_libraries(${folder}_test PRIVATE ingot_test_support GTest::gtest_main)
  add_dependencies(ingot_tests ${folder}_test)
  add_test(NAME ${folder} COMMAND ${folder}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

target_link_libraries(vision_test PRIVATE PNG::PNG)

# Other builds only compile the fuzz targets, which keeps them linted.
add_library(ingot_fuzz_targets OBJECT fuzz/mutate.cc fuzz/targets.cc)
target_link_libraries(ingot_fuzz_targets PUBLIC ingot_internal)
target_include_directories(ingot_fuzz_targets PUBLIC ../examples ../serve)
target_compile_definitions(ingot_fuzz_targets PRIVATE INGOT_SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
if(INGOT_SANITIZERS MATCHES "fuzzer")
  option(INGOT_FUZZ_CPU "Run the fuzzer's models on the CPU backend, not on the reference operators" OFF)
  add_executable(ingot_fuzz ../examples/movielens/ratings.cc ../examples/multi/layer_table.cc ../serve/protocol.cc)
  target_link_libraries(ingot_fuzz PRIVATE ingot_fuzz_targets)
  target_link_options(ingot_fuzz PRIVATE -fsanitize=fuzzer LINKER:--unresolved-symbols=ignore-all)
  # Instrumenting the backends would take most of the build.
  file(GLOB_RECURSE unused ${PROJECT_SOURCE_DIR}/src/cuda/*.cc ${PROJECT_SOURCE_DIR}/src/cpu/*.cc)
  list(FILTER unused EXCLUDE REGEX "/saved_cache.cc$")
  if(INGOT_FUZZ_CPU)
    list(FILTER unused INCLUDE REGEX "/src/cuda/")
    target_compile_definitions(ingot_fuzz_targets PRIVATE INGOT_FUZZ_CPU)
    # With more than AddressSanitizer, each of the unrolled kernels takes minutes to compile.
    file(GLOB kernels ${PROJECT_SOURCE_DIR}/src/cpu/kernels/*.cc)
    set_property(SOURCE ${kernels} TARGET_DIRECTORY ingot_objects
                 APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link,undefined)
  endif()
  set_source_files_properties(${unused} TARGET_DIRECTORY ingot_objects PROPERTIES HEADER_FILE_ONLY ON)
  target_compile_definitions(ingot_objects PRIVATE FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
endif()
