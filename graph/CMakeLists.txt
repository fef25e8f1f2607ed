braze_library(USES braze_support)
target_include_directories(braze_graph SYSTEM PRIVATE ${utfcpp_INCLUDE_DIR})
