braze_library(USES braze_graph dlpack::dlpack OpenMP::OpenMP_CXX)
