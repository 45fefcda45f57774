file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tilewright ${sources})
target_link_libraries(tilewright PRIVATE tw_driver CLI11::CLI11)
target_compile_definitions(tilewright PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
set_target_properties(tilewright PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tilewright)
