tilewright_layer(api USES generate LIBRARIES OpenMP::OpenMP_CXX)

# tilewright::session is shared, and exports only what session.h and generator.h declare. So its users
# need none of our dependencies to build, and the task runtime inside it does not meet theirs.
add_library(tilewright_session SHARED $<TARGET_OBJECTS:tw_api>)
add_library(tilewright::session ALIAS tilewright_session)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(tilewright_session PRIVATE tw_generate OpenMP::OpenMP_CXX)
target_link_options(tilewright_session PRIVATE LINKER:--version-script=${exports})
target_include_directories(tilewright_session INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(tilewright_session INTERFACE cxx_std_20)
set_target_properties(tilewright_session PROPERTIES
  EXPORT_NAME session
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${exports}
  INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS tilewright_session EXPORT tilewrightSession)
install(EXPORT tilewrightSession NAMESPACE tilewright:: FILE tilewrightSessionTargets.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tilewright)
