# Run by CPack on the staged files, for what Debian wants in another place or form.
set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)

execute_process(COMMAND gzip -9n ${share}/man/man1/opcheck.1 COMMAND_ERROR_IS_FATAL ANY)
file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)

# Debian keeps one copy of the licence.
file(READ ${share}/doc/opcheck/NOTICE notice)
string(REPLACE "see LICENSE" "see /usr/share/common-licenses/Apache-2.0" notice "${notice}")
file(WRITE ${share}/doc/opcheck/copyright "${notice}")
file(CHMOD ${share}/doc/opcheck/copyright PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
file(REMOVE ${share}/doc/opcheck/LICENSE ${share}/doc/opcheck/NOTICE)

# A binary must carry the terms of what is compiled into it.
foreach(package libcli11-dev libdlpack-dev libeigen3-dev nlohmann-json3-dev rapidjson-dev)
  if(EXISTS /usr/share/doc/${package}/copyright)
    file(COPY_FILE /usr/share/doc/${package}/copyright ${share}/doc/opcheck/copyright.${package})
  endif()
endforeach()
