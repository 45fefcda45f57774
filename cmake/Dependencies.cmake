find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ZLIB REQUIRED)

find_program(FLATC flatc REQUIRED)
find_library(MINIZIP_LIBRARY minizip REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
# Only the messages: the rest of libonnx is a checker that is older than the opsets we read.
find_library(ONNX_PROTO_LIBRARY onnx_proto REQUIRED)
