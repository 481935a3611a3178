#include "analysis/compare/call_kinds.hpp"

#include <algorithm>

#include "analysis/compare/pairing.hpp"

namespace opcheck::compare {
namespace {

bool is_one_of(const Call& call, std::initializer_list<std::string_view> names) {
  std::string name = work_of(call);
  if (constexpr std::string_view kSuffix = "backward"; name.ends_with(kSuffix))
    name.resize(name.size() - kSuffix.size());
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

bool adds_elements(const Call& call) {
  return is_one_of(call, {"add", "iadd", "radd", "sub", "isub", "rsub", "sum", "nansum", "mean", "nanmean",
                          "cumsum", "lerp", "trace"});
}

bool is_step_function(const Call& call) {
  if (is_one_of(call, {"sign", "sgn", "round", "floor", "ceil", "trunc", "frac", "remainder", "fmod",
                       "floordivide", "heaviside", "threshold", "hardshrink"}) ||
      mentions(call.op_name, {"quantize"}))
    return true;
  return call.backward &&
         (mentions(call.op_name, {"relu", "hard", "clamp", "clip", "shrink", "maxpool", "max_pool"}) ||
          is_one_of(call,
                    {"abs", "l1loss", "max", "min", "amax", "amin", "maximum", "minimum", "topk", "sort"}));
}

bool normalises_update(const Call& call) { return mentions(call.op_name, {"div", "adam"}); }
bool orders_elements(const Call& call) { return mentions(call.op_name, {"sort", "topk"}); }
bool is_periodic(const Call& call) { return !call.backward && is_one_of(call, {"sin", "cos", "tan"}); }

}  // namespace opcheck::compare
