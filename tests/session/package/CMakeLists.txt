# An outside project, which tests/python/test_install.py builds against an installation.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES CXX)

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Werror)
# Warnings from the installed headers count too.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_subdirectory(../../../examples/session example)

find_package(tilewright 0.1 REQUIRED)
add_executable(together together.cpp)
target_link_libraries(together PRIVATE tilewright::session tilewright::runtime)
target_compile_options(together PRIVATE -Wconversion)
