# One program per folder of C++ tests: build/bin/FOLDER_test.
ingot_find_package(GTest "libgtest-dev libgmock-dev")

file(GLOB support CONFIGURE_DEPENDS support/*.cc)
add_library(ingot_test_support STATIC ${support})
target_include_directories(ingot_test_support PUBLIC .)
target_link_libraries(ingot_test_support PUBLIC ingot_internal GTest::gtest)

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cc)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${folder}_test ${sources})
  # The time goes into the library, so optimising the tests would only lengthen the build.
  target_compile_options(${folder}_test PRIVATE -O0)
  target_link_libraries(${folder}_test PRIVATE ingot_test_support GTest::gtest_main)
  add_test(NAME ${folder} COMMAND ${folder}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
