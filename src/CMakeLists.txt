add_subdirectory(runtime)

tilewright_layer(support USES os
  LIBRARIES OpenMP::OpenMP_CXX ${MINIZIP_LIBRARY} ${XXHASH_LIBRARY} ZLIB::ZLIB)
target_link_libraries(tw_support PUBLIC fmt::fmt nlohmann_json::nlohmann_json)
target_include_directories(tw_support PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

tilewright_layer(trace USES support runtime/core)

tilewright_layer(graph USES support)
tilewright_layer(reference USES graph)
tilewright_layer(passes USES reference)
tilewright_layer(onnx USES reference LIBRARIES ${ONNX_PROTO_LIBRARY} protobuf::libprotobuf)
target_compile_definitions(tw_onnx PRIVATE ONNX_ML=1 ONNX_NAMESPACE=onnx)

tilewright_layer(kernels USES support LIBRARIES hwy::hwy)
# Highway includes each file once for every instruction set.
set_target_properties(tw_kernels PROPERTIES UNITY_BUILD OFF)
# The kernels keep arrays of vectors, which scalable vector types do not allow. A processor that
# stops at SSSE3 is rare enough to take the portable code.
target_compile_definitions(tw_kernels PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV|HWY_SSSE3)")

tilewright_layer(ipu/target USES support)
tilewright_layer(ipu/package USES ipu/target LIBRARIES ${XXHASH_LIBRARY})
set(schema ${CMAKE_CURRENT_SOURCE_DIR}/ipu/package/package.fbs)
set(generated ${PROJECT_BINARY_DIR}/generated)
add_custom_command(OUTPUT ${generated}/package_generated.h
  COMMAND ${FLATC} --cpp -o ${generated} ${schema}
  DEPENDS ${schema})
target_sources(tw_ipu_package PRIVATE ${generated}/package_generated.h)
target_include_directories(tw_ipu_package SYSTEM PRIVATE ${generated})

tilewright_layer(ipu/sim USES ipu/package kernels)
tilewright_layer(ipu/audit USES ipu/sim)

tilewright_layer(ipu/mid USES graph ipu/package)
tilewright_layer(ipu/low USES ipu/mid)
tilewright_layer(ipu/place USES ipu/low)
tilewright_layer(ipu/exchange USES ipu/place)
tilewright_layer(ipu/emit USES ipu/exchange kernels)
tilewright_layer(ipu/calibrate USES ipu/mid kernels)
tilewright_layer(ipu/compile USES ipu/emit ipu/calibrate passes)

tilewright_layer(tasks USES reference kernels runtime/cpu LIBRARIES ${XXHASH_LIBRARY})

add_subdirectory(report)

tilewright_layer(api USES onnx tasks ipu/compile report)

add_subdirectory(api/session)
