# Writes OUTPUT, which defines page_template() as page.html with its style and script inside it.
file(READ ${CMAKE_CURRENT_LIST_DIR}/page.html page)
foreach(part page.css page.js)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/${part} text)
  string(REPLACE "@${part}@" "${text}" page "${page}")
endforeach()
file(WRITE ${OUTPUT} "#include \"braze/profiler/page.h\"

std::string_view braze::page_template() { return R\"embedded(${page})embedded\"; }
")
