execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET HINTS ${nanobind_folder})
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs nanobind:\n"
    "  ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# Our warnings are for our own code, and not for nanobind's library.
get_directory_property(our_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
nanobind_add_module(tilewright_python NB_SUPPRESS_WARNINGS NOMINSIZE native.cpp generator.cpp
  encoder.cpp sweep.cpp ${PROJECT_SOURCE_DIR}/cli/destinations.cpp)
target_include_directories(tilewright_python PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_compile_options(tilewright_python PRIVATE ${our_options})
target_compile_definitions(tilewright_python PRIVATE TILEWRIGHT_VERSION="${PROJECT_VERSION}")
target_link_libraries(tilewright_python PRIVATE tw_api tw_encode)
# Other modules in the process may have their own ONNX, protobuf or fmt.
target_link_options(tilewright_python PRIVATE LINKER:--exclude-libs,ALL)

# Puts the module in FOLDER/tilewright beside links to the Python sources, so that FOLDER can go on
# PYTHONPATH.
function(tilewright_python_package module folder)
  set(package ${folder}/tilewright)
  set_target_properties(${module} PROPERTIES
    OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH_USE_LINK_PATH ON)
  set(root ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tilewright)
  file(GLOB_RECURSE sources RELATIVE ${root} CONFIGURE_DEPENDS ${root}/*.py ${root}/*.pyi
    ${root}/*.jinja ${root}/py.typed)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH subfolder)
    file(MAKE_DIRECTORY ${package}/${subfolder})
    file(CREATE_LINK ${root}/${source} ${package}/${source} SYMBOLIC)
  endforeach()
endfunction()
tilewright_python_package(tilewright_python ${CMAKE_CURRENT_BINARY_DIR})

if(SKBUILD)
  install(TARGETS tilewright_python DESTINATION tilewright COMPONENT wheel)
  install(TARGETS tilewright DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
endif()
