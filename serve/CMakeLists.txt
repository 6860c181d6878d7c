# ingot-serve, which uses the public API only.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(ingot_serve ${sources})
target_link_libraries(ingot_serve PRIVATE ingot_commands)
set_target_properties(ingot_serve PROPERTIES OUTPUT_NAME ingot-serve)
