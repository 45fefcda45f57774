tilewright_layer(report USES targets/ipu21/audit runtime/core)

# The page's sources become string constants, so that the command needs no files beside it.
file(GLOB page_files CONFIGURE_DEPENDS page/*)
set(embedded ${PROJECT_BINARY_DIR}/generated/page_files.cpp)
add_custom_command(OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUTPUT=${embedded}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${page_files} embed.cmake
  VERBATIM)
target_sources(tw_report PRIVATE ${embedded})
