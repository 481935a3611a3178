#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/transformed.hpp"
#include "cli/interface.hpp"
#include "opcheck/opcheck.hpp"

namespace opcheck::cli {
namespace {

using Option = Interface::Option;

constexpr std::string_view kEnding = R"(.SH ENVIRONMENT
.TP
.B NO_COLOR
Turns colour off, unless \fB\-\-color\fR is \fBalways\fR.
.TP
.B OPCHECK_RUNTIME
The folder of the workers' files, in place of \fIlibexec/opcheck\fR.
.SH FILES
These are below the prefix of the install, such as \fI/usr\fR.
.TP
.I share/doc/opcheck
The full manual. Start with \fIREADME.md\fR.
.TP
.I share/opcheck/cases
Suites for \fB\-\-input\fR, and a small dump with a faulty GELU in \fIdemo\fR.
)";

std::string roff(std::string_view text) {
  std::string escaped = text.starts_with('.') ? "\\&" : "";
  for (const char c : text) {
    escaped += c == '\\'   ? "\\e"
               : c == '-'  ? "\\-"
               : c == '\'' ? "\\(aq"
               : c == '`'  ? "\\(ga"
                           : std::string(1, c);
  }
  return escaped;
}

std::string names_of(const Option& option) {
  return join(transformed(option.names, [](const auto& name) { return "\\fB" + roff(name) + "\\fR"; }), ", ");
}

std::string entry(const Option& option) {
  const std::string value = option.type.empty() ? "" : "\\fI" + roff(option.type) + "\\fR";
  return fmt::format(".TP\n{}\n{}\n", trimmed(names_of(option) + " " + value), roff(option.help));
}

std::string program_options(const Interface& program) {
  std::vector<Option> options = program.options;
  const std::string first = options.front().heading;
  std::ranges::stable_sort(options, {}, [&](const Option& o) { return o.heading == first ? "" : o.heading; });
  std::string text = ".SH OPTIONS\nThese are for \\fB" + program.commands.front().name + "\\fR.\n";
  std::string heading = first;
  for (const Option& option : options) {
    if (option.heading != heading) text += ".SS " + roff(option.heading) + "\n";
    heading = option.heading;
    text += entry(option);
  }
  return text;
}

/// Options that mean the same as the program's are only named.
std::string command_section(const Interface& program, const Interface& command) {
  std::string title = program.name + " " + command.name;
  std::string own;
  std::vector<std::string> shared;
  for (const Option& option : command.options) {
    if (option.positional) title += " [" + option.type + "]";
    if (std::ranges::count(program.options, option) == 0) {
      own += entry(option);
    } else if (option.names.back() != "--help") {
      shared.push_back("\\%\\fB" + roff(option.names.back()) + "\\fR");
    }
  }
  const bool is_default = &command == &program.commands.front();
  return fmt::format(".SS {}\n{}.\n{}{}", roff(title), roff(command.summary), own,
                     is_default || shared.empty() ? "" : ".PP\nAs in OPTIONS: " + join(shared, ", ") + ".\n");
}

}  // namespace

std::string manual_page(const Interface& program) {
  std::string page = fmt::format(
      ".TH OPCHECK 1 \"\" \"{0} {1}\"\n.ad l\n.SH NAME\n{0} \\- {2}\n"
      ".SH SYNOPSIS\n.B {0}\n[\\fICOMMAND\\fR] [\\fIOPTIONS\\fR]\n",
      program.name, version(), roff(program.summary));
  page += program_options(program) + ".SH COMMANDS\n";
  for (const Interface& command : program.commands) page += command_section(program, command);
  for (const HelpSection& section : program.footer) {
    std::string title = section.title;
    std::ranges::transform(title, title.begin(), [](unsigned char c) { return std::toupper(c); });
    page += fmt::format(".SH {}\n{}\n", roff(title), roff(section.text));
  }
  return page + std::string(kEnding);
}

}  // namespace opcheck::cli
