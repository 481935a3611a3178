#include <algorithm>

#include "base/text.hpp"
#include "cli/interface.hpp"
#include "judge/thresholds.hpp"
#include "ops/operator.hpp"

namespace opcheck::cli {
namespace {

using Option = Interface::Option;

constexpr std::string_view kFiles = "files\n";
constexpr std::string_view kWords = "words\n";

/// The list that a help text starts with: "a, b:X or c (remark)" gives a, b: and c.
std::vector<std::string> listed_choices(const std::string& help) {
  std::vector<std::string> choices;
  bool choice_is_due = true;
  bool is_last = false;
  int depth = 0;
  for (const std::string& word : split(help.substr(help.starts_with("The ") ? help.find(':') + 1 : 0), ' ')) {
    if (word.empty()) continue;
    if (word.starts_with('(') || depth > 0) {
      depth += static_cast<int>(std::ranges::count(word, '(') - std::ranges::count(word, ')'));
    } else if (word == "or") {
      is_last = true;
    } else if (!choice_is_due) {
      break;
    } else {
      const std::size_t end = word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-:");
      if (end != 0) choices.push_back(word.substr(0, end));
      if (is_last) return choices;
    }
    choice_is_due = word == "or" || word.ends_with(',');
  }
  return {};
}

std::vector<std::string> choices_of(const Option& option) {
  std::vector<std::string> choices = listed_choices(option.help);
  if (!choices.empty() || option.names.empty()) return choices;
  const std::string& name = option.names.back();
  if (name == "--op" || name == "--include" || name == "--exclude") {
    for (const Operator& op : all_operators()) choices.push_back(op.name);
  } else if (name == "--dtype") {
    for (const DType dtype : float_dtypes()) choices.emplace_back(opcheck::name(dtype));
  } else if (name == "--set") {
    for (const ThresholdField& field : threshold_fields()) choices.push_back(std::string(field.name) + "=");
  }
  return choices;
}

bool takes_files(const Option& option) {
  return option.type == "FILE" || option.type == "FOLDER" || option.type == "PATH" ||
         option.type == "PROGRAM" || option.help.find("FILE") != std::string::npos;
}

/// `word` ends in the value so far, which starts at `start` and may be a list.
std::string values(const Option& option, const std::string& word, std::size_t start) {
  if (const std::size_t comma = word.rfind(','); comma != std::string::npos) start = comma + 1;
  const std::string typed = lowercase(word.substr(start));
  std::string lines;
  for (const std::string& choice : choices_of(option)) {
    if (choice.starts_with(typed) && !(choice == typed && typed.ends_with(':')))
      lines += word.substr(0, start) + choice + "\t\n";
  }
  return lines.empty() && takes_files(option) ? std::string(kFiles) : std::string(kWords) + lines;
}

const Option* option_with_value(const Interface& command, const std::string& name) {
  const auto found = std::ranges::find_if(command.options, [&](const Option& option) {
    return !option.type.empty() && std::ranges::count(option.names, name) > 0;
  });
  return found == command.options.end() ? nullptr : &*found;
}

}  // namespace

std::string completions(const Interface& program, std::vector<std::string> words) {
  if (words.empty()) words.emplace_back();
  const std::string word = words.back();
  words.pop_back();
  const auto named = std::ranges::find(program.commands, words.empty() ? "" : words[0], &Interface::name);
  const Interface& command = named == program.commands.end() ? program : *named;

  if (const Option* option = words.empty() ? nullptr : option_with_value(command, words.back()))
    return values(*option, word, 0);
  if (const std::size_t equals = word.find('='); equals != std::string::npos) {
    if (const Option* option = option_with_value(command, word.substr(0, equals)))
      return values(*option, word, equals + 1);
  }
  if (!word.starts_with('-') && std::ranges::any_of(command.options, &Option::positional))
    return std::string(kFiles);

  std::string lines(kWords);
  const auto offer = [&](const std::string& choice, const std::string& meaning) {
    if (choice.starts_with(word)) lines += choice + "\t" + meaning + "\n";
  };
  if (words.empty() && !word.starts_with('-')) {
    for (const Interface& other : program.commands) offer(other.name, other.summary);
    return lines;
  }
  for (const Option& option : command.options) {
    if (!option.names.empty()) offer(option.names.back(), option.help);
  }
  return lines;
}

}  // namespace opcheck::cli
