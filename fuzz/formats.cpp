// The targets that parse bytes in memory.

#include <fmt/core.h>

#include "backends/worker/protocol.hpp"
#include "support.hpp"
#include "targets.hpp"
#include "tensor/atb_file.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck::fuzz {
namespace {

/// On the heap, where the address sanitizer sees a read beyond either end. In a mapping it would not.
MappedFile in_memory(std::string_view bytes) {
  const auto copy = std::make_shared<std::vector<char>>(bytes.begin(), bytes.end());
  return {{copy->data(), copy->size()}, copy};
}

std::string little_endian(std::uint64_t value, std::size_t width) {
  return {reinterpret_cast<const char*>(&value), width};
}

/// A ZIP without checksums, which no mutation would get past.
std::string archive_of(const std::map<std::string, std::string_view>& members) {
  std::string body;
  std::string directory;
  for (const auto& [name, content] : members) {
    const std::string size = little_endian(content.size(), 4);
    const std::string fields =
        fmt::format("{0}{1}{1}{2}", std::string(14, '\0'), size, little_endian(name.size(), 4));
    directory += fmt::format("PK\x01\x02{}{}{}{}{}", std::string(2, '\0'), fields, std::string(10, '\0'),
                             little_endian(body.size(), 4), name);
    body += fmt::format("PK\x03\x04{}{}{}", fields, name, content);
  }
  return fmt::format("{0}{1}PK\x05\x06{2}{3}{3}{4}{5}{6}", body, directory, std::string(4, '\0'),
                     little_endian(members.size(), 2), little_endian(directory.size(), 4),
                     little_endian(body.size(), 4), std::string(2, '\0'));
}

void touch_all(const NamedTensors& tensors) {
  for (const NamedTensor& named : tensors) touch(named.tensor);
}

void atb_folder(std::string_view bytes) {
  const Scratch scratch;
  while (bytes.starts_with(kNextFile)) {
    bytes.remove_prefix(kNextFile.size());
    const std::string_view file = bytes.substr(0, bytes.find(kNextFile));
    bytes.remove_prefix(file.size());
    const std::size_t end_of_name = file.find('\n');
    if (end_of_name != std::string_view::npos)
      scratch.write(file.substr(0, end_of_name), file.substr(end_of_name + 1));
  }
  exercise_dump(scratch.path());
}

}  // namespace

void pickle(std::string_view bytes) {
  const std::string storage(280, '?');
  const std::string archive = bytes.starts_with("PK")
                                  ? std::string(bytes)
                                  : archive_of({{"a/data.pkl", bytes},
                                                {"a/data/0", storage},
                                                {"a/data/1", std::string_view(storage).substr(0, 7)},
                                                {"a/data/2", ""}});
  allowing_refusal([&] { touch_all(parse_archive(in_memory(archive)).tensors); });
}

void npy(std::string_view bytes) {
  allowing_refusal([&] { touch(parse_npy(in_memory(bytes)).tensor); });
}

void safetensors(std::string_view bytes) {
  allowing_refusal([&] { touch_all(parse_safetensors(in_memory(bytes))); });
}

void atb(std::string_view bytes) {
  allowing_refusal([&] {
    if (bytes.starts_with(kNextFile)) return atb_folder(bytes);
    const AtbRecord record(in_memory(bytes));
    touch(record.tensor(record));
  });
}

void protocol(std::string_view bytes) {
  for (const Index memory_size : {Index{4096}, Index{1} << 40}) {
    allowing_refusal([&] {
      const worker::Reply reply = worker::parse_reply(bytes, memory_size);
      for (const worker::Placement& output : reply.outputs) {
        require(output.offset >= 0 &&
                    element_count(output.shape) * size_of(output.dtype) <= memory_size - output.offset,
                "an output lies outside the shared memory");
      }
      for (const std::string& text : {reply.message, reply.version, reply.implementation})
        require(text.find('\x1b') == std::string::npos, "a reply can steer the terminal");
    });
  }
}

}  // namespace opcheck::fuzz
