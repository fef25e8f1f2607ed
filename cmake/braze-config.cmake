include(${CMAKE_CURRENT_LIST_DIR}/braze-targets.cmake)
