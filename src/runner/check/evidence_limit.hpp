#pragma once

#include <map>
#include <string>
#include <tuple>

#include "opcheck/report.hpp"

namespace opcheck {

/// Evidence is most of a failure's memory, and reports plot only the first few of a kind and the worst one.
/// So beyond many of a kind, only a result that is the worst so far keeps it. Results must come in order.
class EvidenceLimit {
 public:
  void apply(Result& result) {
    constexpr int kPerKind = 200;
    if (!result.evidence) return;
    Kind& kind = kinds_[{result.op, result.backward, result.cause}];
    const std::pair severity(result.verdict, result.metrics ? result.metrics->budget_used : 0);
    if (++kind.count == 1 || severity > kind.worst) {
      kind.worst = severity;
    } else if (kind.count > kPerKind) {
      result.evidence.reset();
    }
  }

 private:
  struct Kind {
    std::int64_t count = 0;
    std::pair<Verdict, double> worst;
  };

  std::map<std::tuple<std::string, bool, std::string>, Kind> kinds_;
};

}  // namespace opcheck
