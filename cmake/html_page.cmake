# A script: joins the files in SOURCE into one page, and writes that to OUTPUT as a C++ string literal.

file(READ ${SOURCE}/page.html page)
foreach(part page.css plots.js page.js)
  file(READ ${SOURCE}/${part} text)
  string(REPLACE "{{${part}}}" "${text}" page "${page}")
endforeach()
file(WRITE ${OUTPUT} "R\"page(${page})page\"\n")
