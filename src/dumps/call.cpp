#include "dumps/call.hpp"

#include <algorithm>
#include <new>

#include "base/errors.hpp"
#include "base/memory.hpp"

namespace opcheck {

void Call::trace(std::vector<TracedTensor>& side, const std::string& tensor_name,
                 const std::function<TracedTensor()>& describe) {
  if (const auto problem = attempt([&] { side.push_back(describe()); }))
    unreadable.push_back(tensor_name + ": " + problem->message);
}

bool Call::has_unsaved_input() const {
  return std::any_of(inputs.begin(), inputs.end(), [](const auto& input) { return !input.second.saved; });
}

bool Call::has_saved_outputs() const {
  return !outputs.empty() &&
         std::all_of(outputs.begin(), outputs.end(), [](const TensorSource& output) { return output.saved; });
}

Call gap_in_dump(std::string id, std::string message) {
  Call gap;
  gap.id = std::move(id);
  gap.op_name = kGapName;
  gap.is_gap = true;
  gap.obstacle = {Verdict::error, std::move(message)};
  return gap;
}

void throw_obstacle(const Obstacle& obstacle) {
  if (obstacle.verdict == Verdict::error) throw Error(obstacle.message);
  if (obstacle.nothing_to_check) throw NothingToCheck(obstacle.message);
  throw Unsupported(obstacle.message, obstacle.remedy);
}

std::optional<Obstacle> attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (const NothingToCheck& reason) {
    return Obstacle{Verdict::skip, reason.what(), true};
  } catch (const Unsupported& reason) {
    return Obstacle{Verdict::skip, reason.what(), false, reason.remedy};
  } catch (const Error& error) {
    return Obstacle{Verdict::error, error.what()};
  } catch (const std::bad_alloc&) {
    return Obstacle{Verdict::error, memory::kExhausted};
  } catch (const std::exception& error) {
    return Obstacle{
        Verdict::error,
        fmt::format("a fault in opcheck ({}). Please report it with this call's files", error.what())};
  }
  return std::nullopt;
}

}  // namespace opcheck
