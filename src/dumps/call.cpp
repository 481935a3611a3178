#include "dumps/call.hpp"

#include <new>

#include "base/errors.hpp"

namespace opcheck {

std::optional<Obstacle> attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (const Unsupported& reason) {
    return Obstacle{Verdict::skip, reason.what()};
  } catch (const Error& error) {
    return Obstacle{Verdict::error, error.what()};
  } catch (const std::bad_alloc&) {
    return Obstacle{Verdict::error, "out of memory. Check its shapes, or use fewer --threads"};
  } catch (const std::exception& error) {
    return Obstacle{
        Verdict::error,
        fmt::format("a fault in opcheck ({}). Please report it with this call's files", error.what())};
  }
  return std::nullopt;
}

}  // namespace opcheck
