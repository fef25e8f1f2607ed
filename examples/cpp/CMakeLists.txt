cmake_minimum_required(VERSION 3.20)
project(braze_examples LANGUAGES CXX)

find_package(braze REQUIRED)

foreach(example run_model traced_block)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE braze::braze)
endforeach()
