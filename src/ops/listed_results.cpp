#include "ops/listed_results.hpp"

#include "base/errors.hpp"

namespace opcheck {

Outputs listed_results(const Outputs& all, const Arguments& a) {
  if (!a.has("results")) return all;
  Outputs listed;
  for (const Index position : a.integers("results")) {
    if (position < 0 || position >= std::ssize(all)) reject("it has no output {}", position);
    listed.push_back(all[position]);
  }
  if (listed.empty()) reject("'results' is empty");
  return listed;
}

}  // namespace opcheck
