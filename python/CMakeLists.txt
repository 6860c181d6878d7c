# The extension module. BUILD/python is an importable package; a wheel gets the same files, the `ingot` command and
# the shared libraries that they need.
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
if(NOT Python_FOUND)
  ingot_missing("Python 3.10 or later with its headers" python3-dev)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind is missing: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/ingot)
file(GLOB sources CONFIGURE_DEPENDS bindings/*.cc)
nanobind_add_module(ingot_python STABLE_ABI NB_DOMAIN ingot NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(ingot_python PRIVATE ingot)
# One unit parses nanobind's headers once.
set_target_properties(ingot_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD ON)
nanobind_add_stub(ingot_python_stub MODULE _core OUTPUT ${package}/_core.pyi PYTHON_PATH ${package} DEPENDS ingot_python)

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ingot ingot/*.py ingot/py.typed ingot/_ray
     ingot/_efficientad ingot/onnxruntime ingot/_torch)
file(MAKE_DIRECTORY ${package}/bin)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ingot/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ingot ${package}/bin/ingot SYMBOLIC)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/ingot-serve ${package}/bin/ingot-serve SYMBOLIC)

if(SKBUILD)
  include(Wheel.cmake)
endif()
