#pragma once

// Each target takes any bytes at all. It returns if opcheck reads them or refuses them properly; any
// exception that leaves it is a finding.

#include <map>
#include <string>
#include <string_view>

namespace opcheck::fuzz {

using Target = void (*)(std::string_view bytes);

const std::map<std::string, Target>& targets();

/// What torch.save writes, or else just its pickle, which is then put in an archive with three storages.
void pickle(std::string_view bytes);
void npy(std::string_view bytes);
void safetensors(std::string_view bytes);

/// One tensor file, or else a folder: each file follows a line of kNextFile and its path.
void atb(std::string_view bytes);
inline constexpr std::string_view kNextFile = "\n@@";

/// The first byte chooses a reader from the table in indexes.cpp, and the rest is its file.
void indexes(std::string_view bytes);

void protocol(std::string_view bytes);

/// A record of opcheck's dump format, with tensors as described_tensor() takes them. "backend" replays it,
/// and "judge" chooses what stands for its outputs: "exact", "spoiled" or "recorded".
void operators(std::string_view bytes);

/// The record of a graph, whose inputs and constants described_tensor() makes. "judge" may be "spoiled", and
/// "wrt" checks gradients in the place of its outputs.
void graphs(std::string_view bytes);

}  // namespace opcheck::fuzz
