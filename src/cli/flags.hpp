#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "cli/interface.hpp"

namespace CLI {
class App;
}

namespace opcheck::cli {

/// The options of one command. It keeps CLI11, which is slow to compile, to one file.
class Flags {
 public:
  /// A list may be repeated, with one word each time.
  using Target = std::variant<std::string*, std::filesystem::path*, std::vector<std::string>*, int*,
                              std::int64_t*, double*>;

  /// The program's own options.
  Flags(const std::string& summary, const std::string& footer, std::string (*versions)());

  [[nodiscard]] Flags command(const std::string& name, const std::string& summary) const;

  /// The same command, with the options that are added listed under a heading.
  [[nodiscard]] Flags under(std::string heading) const;

  /// `names` is such as "-i,--input". A name without a dash is positional.
  void add(const std::string& names, Target target, const std::string& type, const std::string& help) const;
  void add_each(const std::string& names, const std::function<void(const std::string&)>& take,
                const std::string& type, const std::string& help) const;
  void add_switch(const std::string& names, bool& target, const std::string& help) const;

  /// False if it only printed the help or the version. An Error for bad usage.
  [[nodiscard]] bool parse(std::vector<std::string> arguments) const;
  [[nodiscard]] bool was_chosen() const;

  /// All that has been added, for the manual page and the shells.
  [[nodiscard]] Interface interface() const;

 private:
  std::shared_ptr<CLI::App> app_;
  std::string heading_ = "Options";
};

}  // namespace opcheck::cli
