# What goes into a wheel, beside the Python sources.

# A wheel cannot hold links, so the library is only the file that programs ask for.
set_property(TARGET ingot PROPERTY VERSION)
set_target_properties(ingot PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(ingot_python PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
set_target_properties(ingot_cli ingot_serve PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS ingot LIBRARY DESTINATION ingot/lib NAMELINK_SKIP)
install(TARGETS ingot_python DESTINATION ingot)
install(TARGETS ingot_cli ingot_serve DESTINATION ingot/bin)
install(FILES ${package}/_core.pyi DESTINATION ingot)

# The two picture libraries that a wheel carries, under the names that Ingot opens.
math(EXPR jpeg_abi "${JPEG_VERSION} / 10")
if(JPEG_VERSION EQUAL 62)
  set(jpeg_abi 62)
endif()
file(REAL_PATH ${JPEG_LIBRARIES} jpeg)
file(REAL_PATH ${PNG_LIBRARY} png)
install(FILES ${jpeg} DESTINATION ingot/lib RENAME libjpeg.so.${jpeg_abi})
install(FILES ${png} DESTINATION ingot/lib RENAME libpng16.so.16)

# Likewise those that read .pt2 and OpenVINO's files.
foreach(name IN ITEMS minizip expat)
  find_library(INGOT_CARRIED_${name} lib${name}.so.1 REQUIRED)
  file(REAL_PATH ${INGOT_CARRIED_${name}} contents)
  install(FILES ${contents} DESTINATION ingot/lib RENAME lib${name}.so.1)
endforeach()

# All but the libraries that the manylinux standard lets a wheel expect.
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES $<TARGET_FILE:ingot> RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc[+][+]|z)[.]so")
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH ${library} contents)
    file(INSTALL ${contents} DESTINATION ${CMAKE_INSTALL_PREFIX}/ingot/lib RENAME ${name})
  endforeach()
]])

# The notices of the code that the wheel now carries, where the system keeps them as Debian does.
foreach(name IN ITEMS libfmt-dev libhwy-dev libjpeg62-turbo libjpeg-turbo8 libpng-dev libxxhash-dev libprotozero-dev
                      libflatbuffers-dev nlohmann-json3-dev libcli11-dev libboost1.74-dev libexpat1 libminizip1)
  if(EXISTS /usr/share/doc/${name}/copyright)
    file(REAL_PATH /usr/share/doc/${name}/copyright notice)
    install(FILES ${notice} DESTINATION ingot/licenses RENAME ${name})
  endif()
endforeach()
file(GLOB notice ${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${notice} DESTINATION ingot/licenses RENAME nanobind)
