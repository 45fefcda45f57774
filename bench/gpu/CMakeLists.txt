add_executable(gpu_bench main.cu harness.cu steps.cu attention.cu fill.cu)
target_include_directories(gpu_bench PRIVATE . ${TILEWRIGHT_ROOT}/examples/gpu)
target_link_libraries(gpu_bench PRIVATE tilewright::cuda)
