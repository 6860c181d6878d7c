# Applications on the public API. Each folder with a main.cc becomes the program ingot-FOLDER.
file(GLOB common CONFIGURE_DEPENDS common/*.cc)
add_library(ingot_example_common STATIC ${common})
target_include_directories(ingot_example_common PUBLIC .)
target_link_libraries(ingot_example_common PUBLIC ingot::ingot fmt::fmt)
# Nearly all of the compile time is CLI11's, and nearly all of the run time the library's.
target_compile_options(ingot_example_common PUBLIC -Og)

add_custom_target(ingot_examples)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(GLOB mains CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */main.cc)
foreach(main IN LISTS mains)
  cmake_path(GET main PARENT_PATH folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(ingot-${folder} ${sources})
  target_link_libraries(ingot-${folder} PRIVATE ingot_example_common)
  set_target_properties(ingot-${folder} PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  install(TARGETS ingot-${folder})
  add_dependencies(ingot_examples ingot-${folder})
endforeach()
install(PROGRAMS efficientad/checkpoint_to_wts.py TYPE BIN RENAME ingot-checkpoint-to-wts)

# ingot-multi finds the bundled LeNet at the same place beside it, built or installed.
set(demo ${PROJECT_SOURCE_DIR}/demo/lenet.onnx ${PROJECT_SOURCE_DIR}/demo/digits ${PROJECT_SOURCE_DIR}/demo/README.md)
file(RELATIVE_PATH bin_to_demo ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/ingot/demo)
file(COPY ${demo} DESTINATION ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${bin_to_demo})
install(DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${bin_to_demo}/ DESTINATION ${CMAKE_INSTALL_DATADIR}/ingot/demo)
target_compile_definitions(ingot-multi PRIVATE INGOT_DEMO_FOLDER="${bin_to_demo}")

add_subdirectory(custom_op)
add_dependencies(ingot_examples soft_shrink)
