# A script: joins the files in SOURCE into one page, and writes that, and its style alone, to the folder
# OUTPUT as C++ string literals.

file(READ ${SOURCE}/page.html page)
foreach(part page.css plots.js page.js)
  file(READ ${SOURCE}/${part} text)
  string(REPLACE "{{${part}}}" "${text}" page "${page}")
endforeach()
file(WRITE ${OUTPUT}/html_page.inc "R\"page(${page})page\"\n")
file(READ ${SOURCE}/page.css style)
file(WRITE ${OUTPUT}/html_style.inc "R\"page(${style})page\"\n")
