cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

find_package(tilewright 0.1 REQUIRED)
add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE tilewright::runtime)
target_compile_options(outside PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
# Warnings from the installed headers count too.
set_target_properties(outside PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)
