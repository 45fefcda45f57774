# CLI11 is slow to compile and to lint, so only the unit that declares the flags sees it, and that
# unit sees next to nothing of the rest.
file(GLOB commands CONFIGURE_DEPENDS *.cpp)
add_library(tw_commands STATIC ${commands})
target_include_directories(tw_commands PUBLIC .)
target_link_libraries(tw_commands PUBLIC tw_generate PRIVATE paged_attention_parts)

file(GLOB flags CONFIGURE_DEPENDS flags/*.cpp)
add_executable(tilewright ${flags})
target_link_libraries(tilewright PRIVATE tw_commands CLI11::CLI11)
target_compile_definitions(tilewright PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
# It runs once, so it is built for size, which is quicker.
target_compile_options(tilewright PRIVATE -Os)
set_target_properties(tilewright PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tilewright)
