#pragma once

// A forward entry's arguments, bound to an operator's parameters.

#include <filesystem>
#include <map>

#include "base/json.hpp"
#include "dumps/call.hpp"
#include "dumps/spellings.hpp"

namespace opcheck::msprobe {

/// What an entry says of a tensor, without reading it.
struct Described {
  explicit Described(const Json& tensor) : dtype(member(tensor, "dtype")), shape(member(tensor, "shape")) {}

  Json dtype;
  Json shape;
};

/// Fills a call from its entry. What it cannot bind is Unsupported, and what is malformed an Error.
class Binding {
 public:
  Binding(Call& call, const std::filesystem::path& index) : call_(call), index_(index) {}

  void arguments(const Spelling& spelling, const Json& entry);
  void parameters(const Json& entry);
  void outputs(const Json& entry);
  void require_all_arguments() const;

  std::map<std::string, Described> tensors;  ///< By parameter, and the first result as "result"
  bool in_place = false;                     ///< An `inplace` argument says so

 private:
  void bind(std::string name, const Json& value);
  void bind_tensor(const std::string& name, const Json& value);

  Call& call_;
  const std::filesystem::path& index_;
};

[[noreturn]] void malformed(const std::filesystem::path& index, std::string_view what);

}  // namespace opcheck::msprobe
