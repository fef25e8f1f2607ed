braze_library(USES braze_runtime PRIVATE nlohmann_json::nlohmann_json)
