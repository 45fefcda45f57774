# tilewright_layer(FOLDER [USES folder...] [LIBRARIES library...])
#
# Makes src/FOLDER a library. Its include path holds links to itself and to the layers that it
# uses, and not src/, so including any other layer fails to compile.
function(tilewright_layer folder)
  cmake_parse_arguments(ARG "" "" "USES;LIBRARIES" ${ARGN})
  string(REPLACE "/" "_" target "tw_${folder}")
  get_filename_component(source ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../src/${folder} ABSOLUTE)
  file(GLOB sources CONFIGURE_DEPENDS ${source}/*.cpp)
  add_library(${target} STATIC ${sources})

  set(root ${PROJECT_BINARY_DIR}/layers/${target})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${source} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${root}>)

  list(TRANSFORM ARG_USES REPLACE "/" "_")
  list(TRANSFORM ARG_USES PREPEND "tw_")
  target_link_libraries(${target} PUBLIC ${ARG_USES} PRIVATE ${ARG_LIBRARIES})
endfunction()
