braze_library(USES braze_graph)
