# Everything comes from the system. A missing dependency is reported with the package that has it.

function(ingot_missing what package)
  message(FATAL_ERROR "${what} is missing. On Debian and Ubuntu: apt-get install ${package}")
endfunction()

macro(ingot_find_package name package)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    ingot_missing(${name} ${package})
  endif()
endmacro()

function(ingot_find_header header package)
  string(MAKE_C_IDENTIFIER "INGOT_${header}" variable)
  find_path(${variable} ${header})
  if(NOT ${variable})
    ingot_missing(${header} ${package})
  endif()
  include_directories(SYSTEM ${${variable}})
endfunction()

find_package(Threads REQUIRED)
ingot_find_package(fmt libfmt-dev)
ingot_find_package(hwy libhwy-dev)

# The picture libraries are opened when a picture needs them, not linked.
ingot_find_package(JPEG libjpeg-dev)
ingot_find_package(PNG libpng-dev)
include_directories(SYSTEM ${JPEG_INCLUDE_DIRS} ${PNG_INCLUDE_DIRS})
ingot_find_header(webp/demux.h libwebp-dev)
ingot_find_header(tiffio.h libtiff-dev)
ingot_find_header(gif_lib.h libgif-dev)

# So are those that read OpenVINO's and PyTorch's files.
ingot_find_header(expat.h libexpat1-dev)
ingot_find_header(minizip/unzip.h libminizip-dev)

ingot_find_header(boost/beast.hpp libboost-dev)
ingot_find_header(protozero/pbf_reader.hpp libprotozero-dev)
ingot_find_header(flatbuffers/flatbuffers.h libflatbuffers-dev)
ingot_find_header(xxhash.h libxxhash-dev)
ingot_find_header(nlohmann/json.hpp nlohmann-json3-dev)
ingot_find_header(CLI/CLI.hpp libcli11-dev)

find_library(INGOT_XXHASH xxhash)
if(NOT INGOT_XXHASH)
  ingot_missing(libxxhash libxxhash-dev)
endif()
find_program(INGOT_FLATC flatc)
if(NOT INGOT_FLATC)
  ingot_missing(flatc flatbuffers-compiler)
endif()
