# ingot_objects holds all the code. The shared library exports the public API from it; tests link it whole.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(ingot_objects OBJECT ${sources})
target_include_directories(ingot_objects PUBLIC ${PROJECT_SOURCE_DIR}/include . ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ingot_objects PUBLIC fmt::fmt hwy::hwy ${INGOT_XXHASH} Threads::Threads
                                           ${CMAKE_DL_LIBS})
set_source_files_properties(base/library.cc PROPERTIES COMPILE_DEFINITIONS INGOT_VERSION="${PROJECT_VERSION}")

# A backend's kernel table has the rows that each of its steps/NAME_step.cc adds in add_NAME_kernels.
foreach(backend IN ITEMS cpu cuda)
  set(names ${sources})
  list(FILTER names INCLUDE REGEX "/${backend}/steps/[a-z0-9_]+_step[.]cc$")
  list(TRANSFORM names REPLACE ".*/(.*)_step[.]cc" "INGOT_STEP_FILE(\\1)\n")
  list(JOIN names "" text)
  file(CONFIGURE OUTPUT ${backend}/step_files.inc CONTENT "${text}")
endforeach()

# A folder with generated code or flags of its own keeps those rules in a rules.cmake.
file(GLOB_RECURSE rules CONFIGURE_DEPENDS */rules.cmake)
foreach(file IN LISTS rules)
  include(${file})
endforeach()

add_library(ingot SHARED)
add_library(ingot::ingot ALIAS ingot)
target_link_libraries(ingot PRIVATE ingot_objects)
target_include_directories(ingot PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(ingot PUBLIC cxx_std_20)
set_target_properties(ingot PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                       LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(ingot PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map
                                  LINKER:-Bsymbolic-functions)

if(INGOT_BUILD_TESTS)
  add_library(ingot_internal STATIC)
  target_link_libraries(ingot_internal PUBLIC ingot_objects)
endif()
