braze_library(USES braze_support PRIVATE clang llvm ${CMAKE_DL_LIBS})
