# pip installs the Python module; `cmake --install` the C++ package and the command.
if(SKBUILD)
  set_target_properties(braze braze_command PROPERTIES EXCLUDE_FROM_ALL ON)
  install(TARGETS _core braze_jit LIBRARY DESTINATION braze)
  return()
endif()

include(CMakePackageConfigHelpers)

install(TARGETS braze EXPORT braze LIBRARY DESTINATION lib
        INCLUDES DESTINATION include include/braze/bundled)
install(TARGETS braze_jit braze_command LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(DIRECTORY include/braze DESTINATION include)
find_file(dlpack_header dlpack/dlpack.h REQUIRED)
install(FILES ${dlpack_header} DESTINATION include/braze/bundled/dlpack)

install(EXPORT braze NAMESPACE braze:: FILE braze-targets.cmake DESTINATION lib/cmake/braze)
write_basic_package_version_file(braze-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/braze-config.cmake ${PROJECT_BINARY_DIR}/braze-config-version.cmake
        DESTINATION lib/cmake/braze)
