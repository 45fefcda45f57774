tilewright_layer(support LIBRARIES OpenMP::OpenMP_CXX ZLIB::ZLIB)
target_link_libraries(tw_support PUBLIC fmt::fmt nlohmann_json::nlohmann_json)

tilewright_layer(graph USES support)
tilewright_layer(reference USES graph)
tilewright_layer(passes USES reference)
tilewright_layer(onnx USES reference LIBRARIES ${ONNX_PROTO_LIBRARY} protobuf::libprotobuf)
target_compile_definitions(tw_onnx PRIVATE ONNX_ML=1 ONNX_NAMESPACE=onnx)

