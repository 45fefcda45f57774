# The command line and the Python package once more, in build/release/emulated, with the cuda
# target's kernels and CUDA itself replaced by the emulator. The linker takes nothing from a library
# that these objects already define.
add_library(emulated_kernels OBJECT tensor_cores.cc)
tilewright_emulate(emulated_kernels ${PROJECT_SOURCE_DIR}/src/targets/cuda/kernels/resident.cu)
target_include_directories(emulated_kernels BEFORE PRIVATE include)
target_include_directories(emulated_kernels SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
target_link_libraries(emulated_kernels PRIVATE tw_targets_cuda)
target_compile_options(emulated_kernels PRIVATE -O2)
set_target_properties(emulated_kernels PROPERTIES UNITY_BUILD OFF)
set(folder ${PROJECT_BINARY_DIR}/emulated)

add_executable(emulated_tilewright $<TARGET_OBJECTS:tilewright>)
target_link_libraries(emulated_tilewright PRIVATE emulated_kernels gpu_emulator tw_commands)
set_target_properties(emulated_tilewright PROPERTIES
  OUTPUT_NAME tilewright RUNTIME_OUTPUT_DIRECTORY ${folder})

if(TARGET tilewright_python)
  add_library(emulated_python MODULE $<TARGET_OBJECTS:tilewright_python>)
  get_target_property(libraries tilewright_python LINK_LIBRARIES)
  get_target_property(suffix tilewright_python SUFFIX)
  list(FILTER libraries EXCLUDE REGEX "^Python::")
  target_link_libraries(emulated_python PRIVATE emulated_kernels gpu_emulator ${libraries})
  target_link_options(emulated_python PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(emulated_python PROPERTIES PREFIX "" SUFFIX ${suffix})
  tilewright_python_package(emulated_python ${folder}/python)
endif()
