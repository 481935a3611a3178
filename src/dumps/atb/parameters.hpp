#pragma once

#include "dumps/atb/folder.hpp"
#include "ops/attribute.hpp"

namespace opcheck::atb {

/// An op_param.json. Nested keys read "normParam.epsilon". A key that is absent has the fallback, which is
/// ATB's default; with no fallback, or with a value of another type, it is an Error that names the file.
class Parameters {
 public:
  Parameters() = default;
  explicit Parameters(const Folder& folder);

  [[nodiscard]] bool has(const std::string& key) const { return values_.contains(key); }
  [[nodiscard]] Index integer(const std::string& key, std::optional<Index> fallback = std::nullopt) const;
  [[nodiscard]] bool flag(const std::string& key, bool fallback = false) const;
  [[nodiscard]] double real(const std::string& key, std::optional<double> fallback = std::nullopt) const;
  [[nodiscard]] std::string text(const std::string& key, const std::string& fallback) const;
  [[nodiscard]] Shape integers(const std::string& key) const;

  /// An integer from 0 to `last`, by default 0. Any other value declines the call.
  [[nodiscard]] Index choice(const std::string& key, Index last) const;

  /// Declines the call unless each of these is 0 or false.
  void require_unset(const std::vector<std::string>& keys) const;

  /// Declines the call for this key's value.
  [[noreturn]] void unsupported(const std::string& key) const;
  [[noreturn]] void invalid(const std::string& key, std::string_view expected) const;

 private:
  template <class T>
  const T* find(const std::string& key) const;

  std::string file_;
  Attributes values_;
};

}  // namespace opcheck::atb
