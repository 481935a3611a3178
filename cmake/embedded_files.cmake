# The parts of the HTML pages and the tables of data are compiled in, so that the program is one file.
# Each becomes a C++ string literal in generated/.
foreach(part report/page.css report/check/page.js report/check/results.html
             devices/profiles.json judge/libraries/stock_losses.json)
  file(READ ${PROJECT_SOURCE_DIR}/src/${part} text)
  file(CONFIGURE OUTPUT generated/${part}.inc CONTENT "R\"page(@text@)page\"\n" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS src/${part})
endforeach()
target_include_directories(opcheck_library PRIVATE ${PROJECT_BINARY_DIR}/generated)
