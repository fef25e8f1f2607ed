braze_library(USES braze_api PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
