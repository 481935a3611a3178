# The style sheet, script and markup of the HTML pages are compiled in, so that the program is one file.
# Each becomes a C++ string literal in generated/report/.
foreach(part page.css check/page.js check/results.html)
  file(READ ${PROJECT_SOURCE_DIR}/src/report/${part} text)
  file(CONFIGURE OUTPUT generated/report/${part}.inc CONTENT "R\"page(@text@)page\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/report/${part})
endforeach()
target_include_directories(opcheck_library PRIVATE ${PROJECT_BINARY_DIR}/generated)
