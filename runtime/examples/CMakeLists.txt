cmake_minimum_required(VERSION 3.18)
project(normvit_example LANGUAGES C)

find_package(normvit 0.2 REQUIRED)
add_executable(predict predict.c)
target_link_libraries(predict PRIVATE normvit::normvit)
