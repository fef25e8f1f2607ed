braze_library(USES braze_support PRIVATE nlohmann_json::nlohmann_json)
