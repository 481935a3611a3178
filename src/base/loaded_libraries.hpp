#pragma once

#include <link.h>

#include <string>
#include <vector>

namespace opcheck {

/// The files of this process's shared libraries, by the names under which they were loaded.
inline std::vector<std::string> loaded_libraries() {
  std::vector<std::string> names;
  const auto add = [](dl_phdr_info* library, std::size_t, void* list) {
    // The program itself, and the library that Linux provides, have no path here.
    if (std::string name = library->dlpi_name; name.find('/') != std::string::npos)
      static_cast<std::vector<std::string>*>(list)->push_back(std::move(name));
    return 0;
  };
  dl_iterate_phdr(add, &names);
  return names;
}

}  // namespace opcheck
