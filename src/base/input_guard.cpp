#include "base/input_guard.hpp"

#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "base/errors.hpp"
#include "base/streams.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

using Inode = std::pair<dev_t, ino_t>;

struct DeclaredOutput {
  fs::path path;
  fs::path destination;        ///< For a stream, the number of its descriptor
  std::optional<Inode> inode;  ///< Of the regular file that is there already
  bool is_input = false;
};

std::mutex declared_mutex;
std::map<std::string, DeclaredOutput> declared_outputs;
thread_local int unnoted_depth = 0;

DeclaredOutput output_at(const fs::path& path) {
  const std::optional<int> descriptor = descriptor_named(path);
  std::error_code error;
  DeclaredOutput output{
      path, descriptor ? fs::path(std::to_string(*descriptor)) : destination_of(path, error), std::nullopt};
  if (error) output.destination = path;
  struct stat status {};
  if ((descriptor ? fstat(*descriptor, &status) : stat(path.c_str(), &status)) == 0 &&
      S_ISREG(status.st_mode))
    output.inode = {status.st_dev, status.st_ino};
  return output;
}

}  // namespace

void declare_output(const std::string& option, const fs::path& path) {
  if (path.empty()) return;
  const DeclaredOutput output = output_at(path);
  const std::lock_guard lock(declared_mutex);
  for (const auto& [other_option, other] : declared_outputs) {
    if (other_option == option) continue;
    if (other.destination == output.destination || (output.inode && other.inode == output.inode))
      reject("{}: two options name it. Give each its own file", path.string());
  }
  if (DeclaredOutput& known = declared_outputs[option]; known.path != path) known = output;
}

void forget_declared_outputs() {
  const std::lock_guard lock(declared_mutex);
  declared_outputs.clear();
}

void note_input(const struct stat& status) {
  if (unnoted_depth > 0) return;
  const Inode inode(status.st_dev, status.st_ino);
  const std::lock_guard lock(declared_mutex);
  for (auto& [option, output] : declared_outputs) {
    // It is looked up again, since a new file may have the inode of one that was removed.
    if (output.inode == inode && output_at(output.path).inode == inode) output.is_input = true;
  }
}

void note_input(const fs::path& path) {
  if (struct stat status{}; stat(path.c_str(), &status) == 0) note_input(status);
}

void require_not_input(const fs::path& path) {
  const std::lock_guard lock(declared_mutex);
  for (const auto& [option, output] : declared_outputs) {
    if (output.is_input && output.path == path) refuse_to_replace_input(path);
  }
}

void require_no_output_is_input() {
  const std::lock_guard lock(declared_mutex);
  for (const auto& [option, output] : declared_outputs) {
    if (output.is_input) refuse_to_replace_input(output.path);
  }
}

void refuse_to_replace_input(const fs::path& output) {
  reject("{}: that is the name of an input, which opcheck never changes. Choose another", output.string());
}

UnnotedReads::UnnotedReads() { ++unnoted_depth; }
UnnotedReads::~UnnotedReads() { --unnoted_depth; }

}  // namespace opcheck
