braze_library(USES braze_runtime)
