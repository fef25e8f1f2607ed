braze_library(USES braze_support)
