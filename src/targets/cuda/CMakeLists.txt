# Planning is plain C++, and is built and tested everywhere. The rest needs nvcc and CUTLASS.
tilewright_layer(targets/cuda USES tiled)
if(NOT TARGET tilewright::cuda)
  return()
endif()

# PyPI's nvidia-cutlass has the headers. scripts/build puts it in build/cutlass.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import importlib.util as u; print(u.find_spec('cutlass_library').submodule_search_locations[0])"
  OUTPUT_VARIABLE cutlass_package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(CUTLASS_INCLUDE_DIR cute/arch/mma_sm80.hpp
  HINTS ${PROJECT_SOURCE_DIR}/build/cutlass/cutlass_library ${cutlass_package}
  PATH_SUFFIXES source/include)
if(NOT CUTLASS_INCLUDE_DIR)
  message(WARNING "No CUTLASS headers, so the cuda target is left out: set CUTLASS_INCLUDE_DIR")
  return()
endif()
find_package(CUDAToolkit REQUIRED GLOBAL)
if(CUDAToolkit_VERSION VERSION_LESS 13.0)
  message(WARNING "The cuda target needs CUDA 13.0 or later, so it is left out")
  return()
endif()

# Machine code for Ampere, Ada, Hopper and Blackwell, and PTX that a driver compiles for anything else.
set(TILEWRIGHT_GPU_MACHINES 80 90 100 120 CACHE STRING "Compute capabilities to build the kernels for")
list(TRANSFORM TILEWRIGHT_GPU_MACHINES REPLACE ".+" "--generate-code=arch=compute_\\0,code=sm_\\0"
  OUTPUT_VARIABLE codes)
list(APPEND codes --generate-code=arch=compute_90,code=compute_90)

# By hand, since CMake's CUDA language would have to be on in every folder that links the result.
set(kernels ${CMAKE_CURRENT_BINARY_DIR}/resident.o)
add_custom_command(OUTPUT ${kernels}
  COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -O3 ${codes} --threads=0
    -Xfatbin=-compress-all
    -Xcompiler=-fPIC,-Wall,-Wextra $<$<BOOL:${TILEWRIGHT_WERROR}>:-Werror=all-warnings>
    -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include -isystem ${CUTLASS_INCLUDE_DIR}
    -MD -MF ${kernels}.d -c ${CMAKE_CURRENT_SOURCE_DIR}/kernels/resident.cu -o ${kernels}
  DEPENDS kernels/resident.cu DEPFILE ${kernels}.d VERBATIM COMMAND_EXPAND_LISTS
  COMMENT "Building the cuda target's kernels")
add_library(tw_targets_cuda_kernels STATIC ${kernels})
set_target_properties(tw_targets_cuda_kernels PROPERTIES LINKER_LANGUAGE CXX)

# The static runtime looks for the driver only when it is first called, so a program starts without.
file(GLOB sources CONFIGURE_DEPENDS run/*.cpp)
add_library(tw_targets_cuda_run STATIC ${sources})
target_link_libraries(tw_targets_cuda_run
  PUBLIC tw_targets_cuda tw_runtime_cuda tw_targets_cuda_kernels CUDA::cudart_static)
