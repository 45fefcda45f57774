# The fuzzer, which scripts/fuzz builds with clang. It is a project of its own, so that only the
# code behind the readers is compiled with the sanitizers.
cmake_minimum_required(VERSION 3.25)
project(tilewright_fuzz LANGUAGES CXX)

get_filename_component(top ${CMAKE_CURRENT_SOURCE_DIR}/../.. ABSOLUTE)
include(${top}/cmake/Settings.cmake)
include(${top}/cmake/Dependencies.cmake)

set(ipu21 kernels/* target/* package/* sim/* audit/audit audit/efficiency audit/profile
  exchange/* compile/plan_file mid/answer_text)
list(TRANSFORM ipu21 PREPEND targets/ipu21/)
set(patterns os/* support/* io/* graph/* reference/* passes/* import/onnx/* import/hub/*
  formats/blocks formats/coded formats/encode kernels/pointwise
  kernels/rows ${ipu21} report/swimlane_file report/swimlane_summary driver/files/array_source
  driver/files/tensor_files driver/core/reference_run driver/ipu21/float64_check
  driver/ipu21/ipu_program driver/ipu21/old_packages driver/ipu21/spoilage)
list(TRANSFORM patterns REPLACE "(.+)" "${top}/src/\\1.cpp")
file(GLOB sources CONFIGURE_DEPENDS ${patterns} *.cpp)
# Only the compiler needs these.
list(FILTER sources EXCLUDE REGEX "/ipu21/exchange/(exchange|kernel_cycles|sharing)\\.cpp$")

add_custom_command(OUTPUT package_generated.h
  COMMAND ${FLATC} --cpp ${top}/src/targets/ipu21/package/package.fbs
  DEPENDS ${top}/src/targets/ipu21/package/package.fbs)

add_executable(fuzzer ${sources} package_generated.h)
target_include_directories(fuzzer PRIVATE ${top}/src ${top}/include)
target_include_directories(fuzzer SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
target_compile_definitions(fuzzer PRIVATE
  ONNX_ML=1 ONNX_NAMESPACE=onnx HWY_COMPILE_ONLY_STATIC _GLIBCXX_ASSERTIONS)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzzer PRIVATE -O1 -gline-tables-only ${sanitizers})
target_link_options(fuzzer PRIVATE ${sanitizers})
target_link_libraries(fuzzer PRIVATE absl::strings fmt::fmt hwy::hwy nlohmann_json::nlohmann_json
  OpenMP::OpenMP_CXX ${MINIZIP_LIBRARY} ${ONNX_PROTO_LIBRARY} protobuf::libprotobuf
  ${XXHASH_LIBRARY} ZLIB::ZLIB)

# A unit for each folder, since local names may clash between them. The kernels stay apart.
set_target_properties(fuzzer PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  if(NOT name MATCHES "kernels|formats")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
  endif()
endforeach()

# With emulated vectors and every sanitizer, the kernels take clang a quarter of an hour. What
# matters in them is which memory they touch.
list(FILTER sources INCLUDE REGEX "/kernels/|/encode")
set_source_files_properties(${sources} PROPERTIES
  COMPILE_OPTIONS "-march=native;-fno-sanitize=fuzzer,fuzzer-no-link,undefined")
