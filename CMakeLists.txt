cmake_minimum_required(VERSION 3.18)
project(normvit LANGUAGES NONE)

add_subdirectory(runtime)
