# A program that links these objects needs no CUDA library, and runs its kernels on the host.
add_library(gpu_emulator OBJECT threads.cpp runtime_api.cpp)
target_include_directories(gpu_emulator PUBLIC include)
find_path(CCCL_INCLUDE_DIR cuda/std/span HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl REQUIRED)
target_include_directories(gpu_emulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${CCCL_INCLUDE_DIR})
target_link_libraries(gpu_emulator PUBLIC Boost::context tw_runtime_core)
target_compile_options(gpu_emulator PRIVATE -O2)

# Makes TARGET compile these files of kernels as C++, for the emulator.
function(tilewright_emulate target)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_sources(${target} PRIVATE ${ARGN})
  target_link_libraries(${target} PUBLIC gpu_emulator)
  # Its headers stand in for those that have inline PTX.
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/include)
  # A GPU faults where x86 does not, on a vector that is not aligned.
  target_compile_options(${target} PRIVATE -include intrinsics.h -Wno-unknown-pragmas
    -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endfunction()
