# Sets CMAKE_CUDA_COMPILER if there is an nvcc that knows C++20 and works with this C++ compiler.
if(CMAKE_CUDA_COMPILER)
  return()
endif()

find_program(TILEWRIGHT_NVCC NAMES $ENV{CUDACXX} nvcc PATHS /usr/local/cuda/bin)
if(NOT TILEWRIGHT_NVCC)
  message(STATUS "No nvcc: the CUDA back end is left out")
  return()
endif()

set(probe ${CMAKE_CURRENT_BINARY_DIR}/probe.cu)
file(WRITE ${probe} "#include <cuda/std/span>\n__global__ void probe() {}\n")
execute_process(
  COMMAND ${TILEWRIGHT_NVCC} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -c ${probe} -o ${probe}.o
  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
if(failed)
  message(WARNING "${TILEWRIGHT_NVCC} does not work, so the CUDA back end is left out:\n${complaint}")
  return()
endif()
set(CMAKE_CUDA_COMPILER ${TILEWRIGHT_NVCC} CACHE FILEPATH "CUDA compiler" FORCE)
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER} CACHE FILEPATH "Host compiler for CUDA")
