# The kernels' sources go into the library as text, for NVRTC.
file(GLOB kernel_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
set(embedded "")
foreach(kernel_file IN LISTS kernel_files)
  get_filename_component(name ${kernel_file} NAME)
  file(READ ${kernel_file} text)
  string(APPEND embedded "{\"${name}\", R\"ingot_kernel(${text})ingot_kernel\"},\n")
endforeach()
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/cuda/kernel_files.new "${embedded}")
file(COPY_FILE ${CMAKE_CURRENT_BINARY_DIR}/cuda/kernel_files.new ${CMAKE_CURRENT_BINARY_DIR}/cuda/kernel_files.inc
     ONLY_IF_DIFFERENT)
