# Every search runs before any fails, so that one message names all that is missing.
find_package(absl QUIET)
find_package(CLI11 QUIET)
find_package(fmt QUIET)
find_package(hwy 1.0.3 QUIET)
find_package(nlohmann_json QUIET)
find_package(OpenMP QUIET)
find_package(Protobuf QUIET)
find_package(ZLIB QUIET)

find_program(FLATC flatc)
find_path(FLATBUFFERS_HEADERS flatbuffers/flatbuffers.h)
find_library(MINIZIP_LIBRARY minizip)
find_library(XXHASH_LIBRARY xxhash)
# Only the messages: the rest of libonnx is a checker that is older than the opsets we read.
find_library(ONNX_PROTO_LIBRARY onnx_proto)

set(missing)
macro(tilewright_need found debian_package)
  if(NOT ${found})
    list(APPEND missing ${debian_package})
  endif()
endmacro()
tilewright_need(absl_FOUND libabsl-dev)
tilewright_need(CLI11_FOUND libcli11-dev)
tilewright_need(fmt_FOUND libfmt-dev)
tilewright_need(hwy_FOUND libhwy-dev)
tilewright_need(nlohmann_json_FOUND nlohmann-json3-dev)
tilewright_need(OpenMP_FOUND libomp-dev)
tilewright_need(Protobuf_FOUND libprotobuf-dev)
tilewright_need(ZLIB_FOUND zlib1g-dev)
tilewright_need(FLATC flatbuffers-compiler)
tilewright_need(FLATBUFFERS_HEADERS libflatbuffers-dev)
tilewright_need(MINIZIP_LIBRARY libminizip-dev)
tilewright_need(XXHASH_LIBRARY libxxhash-dev)
tilewright_need(ONNX_PROTO_LIBRARY libonnx-dev)

if(TILEWRIGHT_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
  tilewright_need(Python_FOUND python3-dev)
endif()

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR
    "tilewright needs system packages that were not found. On Debian or Ubuntu:\n"
    "  sudo apt-get install ${missing}\n"
    "Elsewhere install their equivalents, and name any unusual place in CMAKE_PREFIX_PATH.")
endif()
