// From a backend's name to the command that starts its worker.

#include <unistd.h>

#include <cstdlib>
#include <limits>

#include "backends/worker/worker.hpp"
#include "base/errors.hpp"
#include "base/files.hpp"
#include "base/text.hpp"

/// Defined only in a program that links the library: see opcheck.hpp.
extern "C" [[gnu::weak]] const char* const opcheck_runtime_folder;

namespace opcheck::worker {
namespace {

namespace fs = std::filesystem;

/// Seconds to start, beyond those of a call. Importing a framework from a cold disk is slow.
constexpr double kPythonStart = 60;
constexpr double kPluginStart = 5;

/// A file that comes with opcheck.
fs::path runtime_file(const fs::path& name) {
  std::error_code ignored;
  const fs::path beside = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  std::vector<fs::path> folders{beside / "libexec/opcheck", beside.parent_path() / "libexec/opcheck"};
  if (&opcheck_runtime_folder != nullptr) folders.insert(folders.begin(), opcheck_runtime_folder);
  const char* chosen = std::getenv("OPCHECK_RUNTIME");  // NOLINT(concurrency-mt-unsafe): nothing sets any
  if (chosen != nullptr && *chosen != '\0') folders = {fs::absolute(chosen)};
  for (const fs::path& folder : folders) {
    if (folder.is_absolute() && fs::exists(folder / name, ignored)) return folder / name;
  }
  reject(
      "{} is missing. Copy the folder libexec/opcheck along with the program, or name it in OPCHECK_RUNTIME",
      (folders[0] / name).string());
}

std::string hash_of(const std::string& backend, const fs::path& file) {
  try {
    return fmt::format("{:016x}", stable_hash(map_file(file).bytes));
  } catch (const Error& error) {
    reject("--backend {}: {}: {}. Check the path", backend, file.string(), error.what());
  }
}

/// PYTHONPATH without the working directory, which an empty entry also means, and without the dump.
std::string safe_import_path(std::string_view entries, const fs::path& input) {
  std::error_code ignored;
  const fs::path here = fs::canonical(".", ignored);
  const fs::path dump = fs::canonical(input, ignored);
  std::vector<std::string> kept;
  for (const std::string& entry : split(entries, ':')) {
    const fs::path folder = fs::canonical(entry, ignored);
    const bool of_dump = !dump.empty() && (fs::is_directory(dump, ignored) ? is_within(folder, dump)
                                                                           : folder == dump.parent_path());
    if (!folder.empty() && folder != here && !of_dump) kept.push_back(folder.string());
  }
  return join(kept, ":");
}

std::vector<std::string> environment_for(const Options& options) {
  constexpr std::string_view kImportPath = "PYTHONPATH=";
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    std::string& text = variables.emplace_back(*variable);
    if (text.starts_with(kImportPath))
      text =
          fmt::format("{}{}", kImportPath, safe_import_path(text.substr(kImportPath.size()), options.input));
  }
  return variables;
}

/// The default must not pick up a folder of that name, which may have come with a dump.
bool is_default(const std::string& python) { return python == Options().python; }

/// --python may also name a virtual environment.
std::string interpreter(const std::string& python) {
  std::error_code ignored;
  const fs::path inside = fs::path(python) / "bin/python";
  return fs::exists(inside, ignored) && !is_default(python) ? inside.string() : python;
}

}  // namespace

std::vector<std::string> python_command(const std::string& file, const Options& options) {
  return {interpreter(options.python), runtime_file(fs::path("python/opcheck") / file).string()};
}

std::optional<Launch> launch_of(const std::string& name, const Options& options) {
  const std::size_t colon = name.find(':');
  const std::string kind = lowercase(name.substr(0, colon));
  std::string argument = colon == std::string::npos ? "" : name.substr(colon + 1);
  const bool is_python = kind == "torch" || kind == "onnxruntime" || kind == "tvm" || kind == "python";
  const bool is_plugin = lowercase(name).ends_with(".so") || name.find(".so.") != std::string::npos;
  if (!is_python && !is_plugin) return std::nullopt;

  Launch launch;
  launch.environment = environment_for(options);
  launch.call_limit = options.timeout > 0 ? options.timeout : std::numeric_limits<double>::infinity();
  launch.start_limit = launch.call_limit + (is_python ? kPythonStart : kPluginStart);
  if (!is_python) {
    launch.name = name;
    launch.code_hash = hash_of(name, name);
    launch.command = {runtime_file("plugin-host").string(), fs::absolute(name).string()};
    return launch;
  }
  if (kind == "torch" && argument.empty()) argument = "cpu";
  launch.name = argument.empty() ? kind : fmt::format("{}:{}", kind, argument);
  if (kind == "python") {
    if (argument.empty()) reject("--backend python needs a file, as in --backend python:kernels.py");
    launch.code_hash = hash_of(name, argument);
    argument = fs::absolute(argument).string();
  }
  // As a script, not with -m, which would put the working directory on the import path.
  const std::vector<std::string> python = python_command("replay/__main__.py", options);
  launch.command = {python[0], "-B", "-u", python[1], kind, argument};
  return launch;
}

}  // namespace opcheck::worker
