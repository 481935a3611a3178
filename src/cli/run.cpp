// `run` hands over to the Python package, since a script is checked in its own process.

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "backends/worker/worker.hpp"
#include "base/errors.hpp"
#include "cli/run_request.hpp"

namespace opcheck::cli {

Run run_command(const Flags& flags, Invocation& invocation) {
  const auto choices = std::make_shared<RunChoices>();
  add_run_options(flags, invocation, *choices);
  return [choices]() -> int { reject("`run` must come first, as in `opcheck run --every 10 train.py`"); };
}

void start_run(const std::vector<std::string>& arguments) {
  const std::optional<RunRequest> request = parse_run(arguments);
  if (!request) return;
  std::vector<std::string> words = worker::python_command("__main__.py", request->invocation.options);
  words.emplace_back("run");
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  execvp(pointers[0], pointers.data());
  reject("{}: it cannot be started: {}. Name the script's interpreter with --python", words[0],
         std::generic_category().message(errno));
}

}  // namespace opcheck::cli
