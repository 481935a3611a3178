#include "judge/output_form.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace opcheck {
namespace {

template <class Test>
bool any_operand(const Arguments& arguments, Test test) {
  return std::ranges::any_of(arguments.tensors, [&](const auto& each) { return test(each.second.dtype()); });
}

bool states_dtype(const Arguments& arguments) {
  return arguments.has("dtype") && parse_dtype(arguments.text("dtype"));
}

/// A cast with no stated dtype, and a call that writes to given tensors, may give any.
bool chooses_dtype(const Operator& op, OutputForm form) {
  return form == OutputForm::given || op.traits.has(Trait::cast);
}

/// Whether a floating-point output that cannot hold `due` is still what the call gives.
bool may_be_narrower(const Operator& op, const Arguments& arguments, const Output& expected,
                     std::size_t number, OutputForm form) {
  const DType got = arguments.outputs[number].dtype();
  if (op.wide_operands == WideOperands::autocast && form != OutputForm::dispatched && is_16_bit_float(got))
    return true;
  // Nothing says which floats come of integers, as when a quantised product is scaled.
  const auto input = arguments.tensors.find("input");
  if (form == OutputForm::open && op.yields == Yields::floating &&
      (input == arguments.tensors.end() || !is_float(input->second.dtype())))
    return true;
  const bool in_place = input != arguments.tensors.end() && input->second.dtype() == got;
  const bool promotes = number == 0 && op.forward.empty() && op.yields != Yields::like_input &&
                        (op.elementwise || expected.exact);
  // Other kernels take their dtype from one operand, and keep a bias, a mask or a statistic wider.
  return in_place || (!promotes && any_operand(arguments, [got](DType dtype) {
           return is_float(dtype) && holds(got, dtype);
         }));
}

/// The required outputs that come after the last one that the call gave.
std::vector<std::string> outputs_not_given(const Operator& op, const Arguments& arguments,
                                           const Outputs& expected) {
  if (arguments.outputs.size() >= expected.size()) return {};
  const std::vector<std::string> gradients =
      op.forward.empty() ? std::vector<std::string>() : wanted_gradients(op, arguments);
  std::vector<std::string> names;
  for (std::size_t i = arguments.outputs.size(); i < expected.size(); ++i) {
    if (expected[i].optional) continue;
    names.push_back(gradients.size() == expected.size() ? fmt::format("the gradient of {}", gradients[i])
                                                        : fmt::format("output {}", i));
  }
  return names;
}

}  // namespace

std::optional<Objection> dtype_objection(const Operator& op, const Arguments& arguments,
                                         const Output& expected, std::size_t number, OutputForm form) {
  const DType got = arguments.outputs[number].dtype();
  const DType due = op.is_graph() ? op.graph_dtypes.at(number) : default_result_dtype(op, arguments);
  const bool is_main = number == 0 && op.forward.empty();
  const auto objection = [&](Verdict verdict, std::string_view remedy = "") {
    return Objection{verdict, fmt::format("{} is {}, but this call must give {}{}",
                                          number == 0 ? "the output" : fmt::format("output {}", number),
                                          name(got), name(due), remedy)};
  };
  if (got == due) return std::nullopt;
  const bool is_default = expected.any_dtype && !arguments.attributes.contains("dtype");
  if (op.is_graph() || (is_main && states_dtype(arguments) && !is_default)) return objection(Verdict::fail);
  if (chooses_dtype(op, form) || expected.quantized || expected.any_dtype) return std::nullopt;
  if (is_float(due) && !is_float(got)) {
    // A later exact output is usually a list of positions.
    const bool is_real =
        any_operand(arguments, is_float) && (number == 0 || !expected.exact || !op.forward.empty());
    return is_real ? std::optional(objection(Verdict::fail)) : std::nullopt;
  }
  if (is_float(due) && !holds(got, due) && !may_be_narrower(op, arguments, expected, number, form)) {
    if (form == OutputForm::dispatched) return objection(Verdict::fail);
    return objection(
        Verdict::warn,
        form == OutputForm::open && is_main
            ? fmt::format(". If the kernel ends in a cast, say so with --attr dtype={}", name(got))
            : "");
  }
  if (is_main && form == OutputForm::dispatched &&
      !any_operand(arguments, [got](DType dtype) { return dtype == got; }))
    return objection(is_float(got) == is_float(due) && got != DType::boolean ? Verdict::warn : Verdict::fail);
  return std::nullopt;
}

bool may_wrap(const Operator& op, const Arguments& arguments, std::size_t number, OutputForm form) {
  if (op.is_graph()) return false;  // Its steps have wrapped already
  const DType got = arguments.outputs[number].dtype();
  if (number == 0 && (chooses_dtype(op, form) || holds(got, default_result_dtype(op, arguments))))
    return true;
  return op.yields != Yields::index && got != DType::boolean &&
         any_operand(arguments, [got](DType dtype) { return dtype == got; });
}

std::optional<Objection> count_objection(const Operator& op, const Arguments& arguments,
                                         const Outputs& expected, OutputForm form,
                                         std::vector<std::string> missing) {
  if (missing.empty()) missing = outputs_not_given(op, arguments, expected);
  if (missing.empty()) return std::nullopt;
  constexpr std::size_t kMostNamed = 4;
  if (const std::size_t count = missing.size(); count > kMostNamed) {
    missing.resize(kMostNamed - 1);
    missing.push_back(fmt::format("{} more", count - missing.size()));
  }
  if (form == OutputForm::open && !arguments.has("wrt"))
    return Objection{Verdict::pass, fmt::format("not saved, and so not checked: {}", join(missing, ", "))};
  return Objection{Verdict::fail, missing_outputs_text(missing)};
}

std::string missing_outputs_text(const std::vector<std::string>& missing) {
  return fmt::format("the call must give {}, and did not", join(missing, " and "));
}

}  // namespace opcheck
