# The engine file's schema becomes format/file_generated.h.
add_custom_command(
  OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/format/file_generated.h
  COMMAND ${INGOT_FLATC} --cpp --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR}/format ${CMAKE_CURRENT_LIST_DIR}/file.fbs
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/file.fbs
  VERBATIM)
target_sources(ingot_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/format/file_generated.h)
