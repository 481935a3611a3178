#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "cli/interface.hpp"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace opcheck::cli {

/// The options of one command. It keeps CLI11, which is slow to compile, to one file.
class Flags {
 public:
  /// A list may be repeated, with one word each time.
  using Target = std::variant<std::string*, std::filesystem::path*, std::vector<std::string>*, int*,
                              std::int64_t*, double*>;

  /// The program's own options.
  Flags(const std::string& summary, std::vector<HelpSection> footer, std::string (*versions)());

  [[nodiscard]] Flags command(const std::string& name, const std::string& summary) const;

  /// The same command, with the options that are added listed under a heading.
  [[nodiscard]] Flags under(std::string heading) const;

  /// `names` is such as "-i,--input". A name without a dash is positional. The shells offer the `choices`,
  /// and file names if the `type` is FILE, FOLDER, PATH or PROGRAM. "{choices}" in `help` becomes "a, b or
  /// c".
  void add(const std::string& names, Target target, const std::string& type, const std::string& help,
           OptionChoices choices = {}) const;

  /// The same for a list between commas, of which `take` gets each item.
  void add_each(const std::string& names, const std::function<void(const std::string&)>& take,
                const std::string& type, const std::string& help, OptionChoices choices = {}) const;
  void add_switch(const std::string& names, bool& target, const std::string& help) const;

  /// False if it only printed the help or the version. An Error for bad usage.
  [[nodiscard]] bool parse(std::vector<std::string> arguments) const;
  [[nodiscard]] bool was_chosen() const;

  /// All that has been added, for the manual page and the shells.
  [[nodiscard]] Interface interface() const;

 private:
  /// What CLI11 has no place for. All commands share it.
  struct Extras {
    std::vector<HelpSection> footer;
    std::map<const CLI::Option*, OptionChoices> choices;
  };

  void describe(CLI::Option& option, const std::string& type, std::string help, OptionChoices choices) const;
  [[nodiscard]] Interface interface_of(const CLI::App& app) const;

  std::shared_ptr<CLI::App> app_;
  std::shared_ptr<Extras> extras_ = std::make_shared<Extras>();
  std::string heading_ = "Options";
};

}  // namespace opcheck::cli
