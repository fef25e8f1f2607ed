braze_library(USES braze_api PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(braze_command main.cpp)
target_link_libraries(braze_command PRIVATE braze_cli)
set_target_properties(braze_command PROPERTIES OUTPUT_NAME braze)
braze_warnings(braze_command)
