# A library of its own, which is opened on demand: onnx and protobuf take 30 ms to load.
braze_library(TYPE SHARED USES braze_support PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
target_link_options(braze_onnx_reader PRIVATE LINKER:--exclude-libs,ALL,--as-needed)
