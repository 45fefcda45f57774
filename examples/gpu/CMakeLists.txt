# Also a project of its own, which uses an installed tilewright:
#
#   cmake -S examples/gpu -B build/examples -DCMAKE_PREFIX_PATH=PREFIX -DCMAKE_CUDA_ARCHITECTURES=90
cmake_minimum_required(VERSION 3.22)
if(NOT TARGET tilewright::cuda)
  project(gpu_examples LANGUAGES CXX CUDA)
  find_package(tilewright REQUIRED)
endif()

add_executable(gpu_axpy axpy.cu)
target_link_libraries(gpu_axpy PRIVATE tilewright::cuda)

add_executable(gpu_attention attention/main.cu)
target_link_libraries(gpu_attention PRIVATE tilewright::cuda)
