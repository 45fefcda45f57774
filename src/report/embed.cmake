# cmake -DFILES=a;b -DOUTPUT=page_files.cpp -P embed.cmake
set(text "#include \"report/page_files.h\"\n\n")
string(APPEND text "std::string_view tw::report::page_file(std::string_view name) {\n")
foreach(file IN LISTS FILES)
  cmake_path(GET file FILENAME name)
  file(READ ${file} content)
  string(APPEND text "  if (name == \"${name}\") return R\"page_file(${content})page_file\";\n")
endforeach()
file(WRITE ${OUTPUT} "${text}  return {};\n}\n")
