# The ingot command, which uses the public API only. The server shares its flags and its forms of results.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(ingot_commands STATIC ${sources})
target_include_directories(ingot_commands PUBLIC .)
target_link_libraries(ingot_commands PUBLIC ingot::ingot fmt::fmt Threads::Threads)
# Nearly all of the compile time is CLI11's, and nearly all of the run time the library's.
set_target_properties(ingot_commands PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(ingot_commands PUBLIC -Og)

add_executable(ingot_cli main/main.cc)
target_link_libraries(ingot_cli PRIVATE ingot_commands)
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot)
