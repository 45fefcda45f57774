# The CUDA back end. Its planning half is plain C++, and is built and tested everywhere.
option(TILEWRIGHT_CUDA "Build the CUDA back end, if nvcc is found" ON)

# So that the planning half links without the other, and nvcc sees one benchmark at a time.
set(CMAKE_UNITY_BUILD OFF)

tilewright_layer(runtime/cuda USES runtime/core)

if(TILEWRIGHT_CUDA)
  include(${CMAKE_CURRENT_SOURCE_DIR}/FindToolkit.cmake)
endif()

if(TILEWRIGHT_CUDA AND CMAKE_CUDA_COMPILER)
  # This is for the tests, examples and benchmarks: the library holds no device code.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80)
  endif()
  enable_language(CUDA)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  include(${CMAKE_CURRENT_SOURCE_DIR}/tilewrightCuda.cmake)
  set(warnings -Xcompiler=-Wall,-Wextra
    $<$<BOOL:${TILEWRIGHT_WERROR}>:-Werror=all-warnings>)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${warnings}>")

  # These need the toolkit's headers but not nvcc, which would take three times as long over them.
  file(GLOB driver CONFIGURE_DEPENDS *.cu)
  set_source_files_properties(${driver} PROPERTIES LANGUAGE CXX)
  target_sources(tw_runtime_cuda PRIVATE ${driver})
  target_include_directories(tw_runtime_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  tilewright_export_runtime(runtime/cuda cuda)
  install(FILES tilewrightCuda.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)

  if(TILEWRIGHT_BENCH)
    # They compile slowly and need a GPU, so the whole project builds them only by name.
    if(PROJECT_SOURCE_DIR STREQUAL TILEWRIGHT_ROOT)
      set(on_request EXCLUDE_FROM_ALL)
    endif()
    add_subdirectory(${TILEWRIGHT_ROOT}/bench/gpu ${PROJECT_BINARY_DIR}/bench/gpu ${on_request})
    add_subdirectory(${TILEWRIGHT_ROOT}/examples/gpu ${PROJECT_BINARY_DIR}/examples/gpu ${on_request})
  endif()
endif()

if(TILEWRIGHT_TESTS)
  add_subdirectory(${TILEWRIGHT_ROOT}/tests/runtime/cuda ${PROJECT_BINARY_DIR}/tests/runtime/cuda)
endif()

# What scripts/gpu-check runs.
if(TARGET gpu_bench AND TARGET gpu_tests)
  add_custom_target(gpu_programs)
  add_dependencies(gpu_programs gpu_tests gpu_bench gpu_axpy gpu_attention)
endif()
