#include "dumps/aten/complex.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/source_views.hpp"

namespace opcheck::aten {
namespace {

[[noreturn]] void decline_complex() { decline("this operator is not supported for complex numbers"); }

/// An axis that is counted from the end now has the axis of the parts after it.
void count_past_the_parts(ForeignCall& call) {
  const auto dim = call.attributes.find("dim");
  if (dim == call.attributes.end()) return;
  const auto adjust = [](Index& axis) { axis -= axis < 0 && axis >= -kMaxRank ? 1 : 0; };
  if (auto* one = std::get_if<Index>(&dim->second)) return adjust(*one);
  auto* several = std::get_if<Shape>(&dim->second);
  if (several == nullptr || several->empty()) decline_complex();
  std::ranges::for_each(*several, adjust);
}

/// A real factor multiplies both parts.
void spread_real_operands(ForeignCall& call, const ComplexTensors& marked) {
  for (auto& [argument, source] : call.inputs) {
    Shape shape = shape_of(source);
    if (marked.inputs.contains(argument) || shape.empty()) continue;
    shape.push_back(1);
    source = reshaped(source, shape);
  }
}

}  // namespace

void restate_for_real_parts(ForeignCall& call, const ComplexTensors& marked) {
  std::string function = list_name(call.name);
  if (function.ends_with('_')) function.pop_back();
  const auto is_one_of = [&](std::string_view names) {
    return std::ranges::count(split(names, ' '), function) > 0;
  };
  const auto has = [&](const char* argument) { return marked.inputs.contains(argument); };
  const bool all_complex = marked.inputs.size() == call.inputs.size();
  if (!marked.result || call.inputs.contains("out")) decline_complex();
  call.attributes.erase("dtype");

  if (is_one_of("polar complex")) return;
  if (function == "mul" && has("self") && has("other")) {
    call.name = "complex_mul";
  } else if (function == "mul" || (function == "div" && !has("other"))) {
    if (marked.inputs.empty()) decline_complex();
    spread_real_operands(call, marked);
  } else if ((is_one_of("add sub") && has("self") && has("other")) ||
             (is_one_of("neg clone copy _to_copy cat stack") && all_complex) ||
             (is_one_of("index index_select") && has("self")) ||
             (function == "sum" && has("self") && call.attributes.contains("dim"))) {
    count_past_the_parts(call);
  } else {
    decline_complex();
  }
}

}  // namespace opcheck::aten
