# The engine file's schema becomes engine/file_generated.h.
add_custom_command(
  OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/engine/file_generated.h
  COMMAND ${INGOT_FLATC} --cpp --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR}/engine ${CMAKE_CURRENT_LIST_DIR}/file.fbs
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/file.fbs
  VERBATIM)
target_sources(ingot_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/engine/file_generated.h)
