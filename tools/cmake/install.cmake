# pip installs the Python module; `cmake --install` the C++ package and the command.
set(own_libraries braze_jit braze_onnx_reader braze_onnx_runtime)
# They find each other by lying side by side.
set_target_properties(${own_libraries} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(SKBUILD)
  set_target_properties(braze braze_command PROPERTIES EXCLUDE_FROM_ALL ON)
  set_target_properties(_core ${own_libraries} PROPERTIES
    INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _core ${own_libraries} LIBRARY DESTINATION braze)
  return()
endif()

include(CMakePackageConfigHelpers)

# The libraries that it needs go along, in a folder of their own.
set_target_properties(braze ${own_libraries} braze_command PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/braze"
  # Room for a later change of path would be empty entries, which mean the working folder.
  BUILD_WITH_INSTALL_RPATH ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS braze EXPORT braze RUNTIME_DEPENDENCY_SET needed LIBRARY DESTINATION lib
        INCLUDES DESTINATION include include/braze/bundled)
install(TARGETS ${own_libraries} braze_command RUNTIME_DEPENDENCY_SET needed
        LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(RUNTIME_DEPENDENCY_SET needed DESTINATION lib/braze
        PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s))\\.so")
install(DIRECTORY include/braze DESTINATION include)
find_file(dlpack_header dlpack/dlpack.h REQUIRED)
install(FILES ${dlpack_header} DESTINATION include/braze/bundled/dlpack)

install(EXPORT braze NAMESPACE braze:: FILE braze-targets.cmake DESTINATION lib/cmake/braze)
write_basic_package_version_file(braze-config-version.cmake COMPATIBILITY SameMajorVersion)
configure_file(tools/cmake/braze-config.cmake.in braze-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/braze-config.cmake
              ${PROJECT_BINARY_DIR}/braze-config-version.cmake
        DESTINATION lib/cmake/braze)
