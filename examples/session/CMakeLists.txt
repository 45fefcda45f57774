# Builds against an installed tilewright:
#
#   cmake --install build/release --prefix build/prefix
#   cmake -S examples/session -B build/encode -DCMAKE_PREFIX_PATH=$PWD/build/prefix
#   cmake --build build/encode
cmake_minimum_required(VERSION 3.22)
project(encode LANGUAGES CXX)

find_package(tilewright 0.1 REQUIRED COMPONENTS session)
add_executable(encode encode.cpp)
target_link_libraries(encode PRIVATE tilewright::session)
