#include "runner/shards/shard.hpp"

#include <cstdlib>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace opcheck {
namespace {

constexpr std::int64_t kMostShards = 1000000;
constexpr std::string_view kRemedy = "Give each process its part with --shard I/N";

struct Position {
  std::int64_t place = 0;  ///< From 0
  std::int64_t count = 1;
};

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets any
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

std::int64_t number(const char* name) {
  const std::optional<std::string> text = variable(name);
  if (!text) reject("--shard auto: {} is not set. {}", name, kRemedy);
  const std::optional<std::int64_t> value = parse_integer(*text);
  if (!value || *value < 0 || *value > INT32_MAX)
    reject("--shard auto: {} is '{}', which is no count or place. {}", name, *text, kRemedy);
  return *value;
}

Position among(const char* place, const char* count) {
  const Position position{number(place), number(count)};
  if (position.place >= position.count)
    reject("--shard auto: {} is {}, but {} is {}. {}", place, position.place, count, position.count, kRemedy);
  return position;
}

/// Among the processes of one mpirun or srun.
std::optional<Position> rank_in_step() {
  // MPI comes first: inside an allocation, its ranks inherit the Slurm variables of their launcher.
  if (variable("OMPI_COMM_WORLD_RANK")) return among("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  if (variable("PMI_RANK")) return among("PMI_RANK", "PMI_SIZE");
  if (variable("SLURM_STEP_NUM_TASKS")) return among("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  if (variable("PMIX_RANK")) reject("--shard auto: PMIX_RANK does not tell the number of ranks. {}", kRemedy);
  // A batch script calls itself task 0 of its allocation's tasks, but it is the only process.
  if (variable("SLURM_PROCID") && variable("SLURM_NTASKS") && variable("ENVIRONMENT") != "BATCH")
    return among("SLURM_PROCID", "SLURM_NTASKS");
  return std::nullopt;
}

/// Slurm tells a task the ends, step and size of its array, but not the list of its ids.
std::optional<Position> array_task() {
  if (!variable("SLURM_ARRAY_TASK_ID")) return std::nullopt;
  const std::int64_t id = number("SLURM_ARRAY_TASK_ID");
  const std::int64_t first = number("SLURM_ARRAY_TASK_MIN");
  const std::int64_t last = number("SLURM_ARRAY_TASK_MAX");
  const std::int64_t count = number("SLURM_ARRAY_TASK_COUNT");
  const std::int64_t step = variable("SLURM_ARRAY_TASK_STEP") ? number("SLURM_ARRAY_TASK_STEP") : 1;
  const bool inside = first <= id && id <= last;
  if (inside && step > 0 && (last - first) / step + 1 == count && (id - first) % step == 0)
    return Position{(id - first) / step, count};
  const bool at_an_end = id == first || id == last;
  if (inside && first < last && (count == 3 || (count == 2 && at_an_end)))
    return Position{id == first ? 0 : id == last ? count - 1 : 1, count};
  reject(
      "--shard auto: Slurm's variables do not tell the place of task {} in an array of {} tasks from {} to "
      "{}. Submit a range, such as --array=1-{}, or give --shard I/N",
      id, count, first, last, count);
}

ShardChoice from_environment() {
  const std::optional<Position> task = array_task();
  const std::optional<Position> rank = rank_in_step();
  if (!task && !rank)
    reject("--shard auto: no Slurm array, srun or mpirun started this process. {}", kRemedy);
  const Position outer = task.value_or(Position());
  const Position inner = rank.value_or(Position());
  if (outer.count * inner.count > kMostShards)
    reject("--shard auto: there may be {} shards at most", kMostShards);
  return {static_cast<int>(outer.place * inner.count + inner.place + 1),
          static_cast<int>(outer.count * inner.count),
          inner.count > 1 ? std::optional(static_cast<int>(inner.place)) : std::nullopt};
}

}  // namespace

ShardChoice choose_shard(std::string_view text) {
  if (text.empty()) return {};
  if (lowercase(text) == "auto") return from_environment();
  const std::vector<std::string> parts = split(text, '/');
  const std::int64_t index = parts.size() == 2 ? parse_integer(parts[0]).value_or(0) : 0;
  const std::int64_t count = parts.size() == 2 ? parse_integer(parts[1]).value_or(0) : 0;
  if (index < 1 || index > count || count > kMostShards)
    reject("--shard '{}' must be auto, or I/N with I from 1 to N and N up to {}, such as 1/4", text,
           kMostShards);
  return {static_cast<int>(index), static_cast<int>(count)};
}

std::filesystem::path name_for_shard(const std::filesystem::path& name, const ShardChoice& shard) {
  std::string text = name.string();
  const auto replace = [&](std::string_view placeholder, int number) {
    for (std::size_t at = text.find(placeholder); at != std::string::npos; at = text.find(placeholder, at))
      text.replace(at, placeholder.size(), std::to_string(number));
  };
  // A wrapper script may have put the rank there itself.
  if (shard.rank && !text.empty() && text != "-" && text.find("{shard}") == std::string::npos &&
      text.find(std::to_string(*shard.rank)) == std::string::npos)
    reject("{}: every rank would write it. Put {{shard}} in the name", text);
  replace("{shard}", shard.index);
  replace("{shards}", shard.count);
  return text;
}

}  // namespace opcheck
