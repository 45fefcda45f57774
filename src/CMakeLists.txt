add_subdirectory(runtime)

tilewright_layer(support USES os
  LIBRARIES OpenMP::OpenMP_CXX ${XXHASH_LIBRARY} ZLIB::ZLIB)
target_link_libraries(tw_support PUBLIC absl::inlined_vector fmt::fmt nlohmann_json::nlohmann_json)
target_include_directories(tw_support PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

tilewright_layer(io USES formats LIBRARIES ${MINIZIP_LIBRARY})

tilewright_layer(graph USES support)
tilewright_layer(reference USES graph)
tilewright_layer(passes USES reference)
tilewright_layer(import/onnx USES reference LIBRARIES ${ONNX_PROTO_LIBRARY} protobuf::libprotobuf)
tilewright_layer(outer USES import/onnx LIBRARIES ${ONNX_PROTO_LIBRARY} protobuf::libprotobuf)
foreach(reader tw_import_onnx tw_outer)
  target_compile_definitions(${reader} PRIVATE ONNX_ML=1 ONNX_NAMESPACE=onnx)
endforeach()
tilewright_layer(import/builtin USES reference)
tilewright_layer(import/hub USES graph io LIBRARIES absl::strings ${XXHASH_LIBRARY})

tilewright_layer(kernels USES support LIBRARIES hwy::hwy)
tilewright_layer(formats USES kernels LIBRARIES hwy::hwy ${XXHASH_LIBRARY})
tilewright_layer(targets/cpu/kernels USES formats LIBRARIES hwy::hwy)
tilewright_layer(targets/ipu21/target USES support)
tilewright_layer(targets/ipu21/kernels USES kernels targets/ipu21/target LIBRARIES hwy::hwy)
# Highway includes each file once for every instruction set.
set_target_properties(tw_kernels tw_formats tw_targets_cpu_kernels tw_targets_ipu21_kernels
  PROPERTIES UNITY_BUILD OFF)
# The kernels keep arrays of vectors, which scalable vector types do not allow. A processor that
# stops at SSSE3 is rare enough to take the portable code.
target_compile_definitions(tw_kernels PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV|HWY_SSSE3)")

tilewright_layer(targets/ipu21/package USES targets/ipu21/target LIBRARIES ${XXHASH_LIBRARY})
set(schema ${CMAKE_CURRENT_SOURCE_DIR}/targets/ipu21/package/package.fbs)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(OUTPUT ${generated}/package_generated.h
  COMMAND ${FLATC} --cpp -o ${generated} ${schema}
  DEPENDS ${schema})
target_sources(tw_targets_ipu21_package PRIVATE ${generated}/package_generated.h)
target_include_directories(tw_targets_ipu21_package SYSTEM PRIVATE ${generated})

tilewright_layer(targets/ipu21/sim USES targets/ipu21/package targets/ipu21/kernels)
tilewright_layer(targets/ipu21/audit USES targets/ipu21/sim)

tilewright_layer(targets/ipu21/mid USES graph targets/ipu21/package)
tilewright_layer(targets/ipu21/low USES targets/ipu21/mid)
tilewright_layer(targets/ipu21/place USES targets/ipu21/low)
tilewright_layer(targets/ipu21/exchange USES targets/ipu21/place)
tilewright_layer(targets/ipu21/emit USES targets/ipu21/exchange targets/ipu21/kernels)
tilewright_layer(targets/ipu21/calibrate USES reference targets/ipu21/mid targets/ipu21/kernels)
tilewright_layer(targets/ipu21/compile USES targets/ipu21/emit targets/ipu21/calibrate passes)

tilewright_layer(tiled USES passes formats LIBRARIES ${XXHASH_LIBRARY})
tilewright_layer(targets/cpu USES tiled targets/cpu/kernels runtime/cpu LIBRARIES ${XXHASH_LIBRARY})
add_subdirectory(targets/cuda)

add_subdirectory(report)

tilewright_layer(driver/files USES io graph)
tilewright_layer(driver/core USES formats driver/files outer import/builtin import/hub targets/ipu21/compile report)
tilewright_layer(driver/ipu21 USES driver/core targets/cpu)
tilewright_layer(driver/tiled USES driver/core targets/cpu targets/cuda)
if(TARGET tw_targets_cuda_run)
  target_sources(tw_driver_tiled PRIVATE driver/tiled/cuda/cuda_engine.cpp)
  target_link_libraries(tw_driver_tiled PRIVATE tw_targets_cuda_run)
  target_compile_definitions(tw_driver_tiled PRIVATE TILEWRIGHT_HAS_CUDA_TARGET)
endif()
tilewright_layer(driver USES driver/ipu21 driver/tiled)
tilewright_layer(generate USES driver LIBRARIES ${XXHASH_LIBRARY})
tilewright_layer(encode USES driver)

add_subdirectory(api)
