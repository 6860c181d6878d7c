# The ingot command, which uses the public API only.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ingot_cli ${sources})
target_link_libraries(ingot_cli PRIVATE ingot::ingot fmt::fmt)
# Nearly all of the compile time is CLI11's, and nearly all of the run time the library's.
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(ingot_cli PRIVATE -Og)
