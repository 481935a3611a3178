#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace opcheck {

/// Which part of a run this process does.
struct ShardChoice {
  int index = 1;  ///< From 1
  int count = 1;
  std::optional<int> rank = {};  ///< Set where several processes were started with this one command line
};

/// Reads "I/N", or "auto" from the variables of a Slurm array, srun or mpirun. Empty text is the whole run.
ShardChoice choose_shard(std::string_view text);

/// The name of an output, with the numbers in place of {shard} and {shards}. An Error if every rank would
/// write the same file.
std::filesystem::path name_for_shard(const std::filesystem::path& name, const ShardChoice& shard);

}  // namespace opcheck
