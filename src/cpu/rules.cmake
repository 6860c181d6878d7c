# Each file in kernels/ includes itself once per instruction set, so it cannot share a unit with another. A product and
# a sum are fused only where the source says so: requantisation must round exactly as the reference does.
file(GLOB cpu_kernels CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.cc)
set_source_files_properties(${cpu_kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -ffp-contract=off)
