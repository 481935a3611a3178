#include "targets.hpp"

namespace opcheck::fuzz {

const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> all = {
      {"pickle", pickle},   {"npy", npy},           {"safetensors", safetensors}, {"atb", atb},
      {"indexes", indexes}, {"protocol", protocol}, {"operators", operators},     {"graphs", graphs},
  };
  return all;
}

}  // namespace opcheck::fuzz
