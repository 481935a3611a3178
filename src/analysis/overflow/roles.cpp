#include "analysis/overflow/roles.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"

namespace opcheck::overflow {
namespace {

/// finfo.min of some dtype, or a power of ten that is as good.
bool stands_for_infinity(double value, DType dtype, int least_power) {
  for (const DType each : {DType::fp16, DType::bf16, DType::fp32, DType::fp64}) {
    if (value == -info(each).max) return true;
  }
  if (value >= 0) return false;
  const double power = std::round(std::log10(-value));
  return power >= least_power && value == round_to(dtype, -std::pow(10.0, power));
}

/// A tensor that saturates does so at both ends, and a mask at one.
bool holds_mask_value(const Value& value) {
  const Summary& summary = value.summary;
  return summary.min && summary.max && *summary.max < -*summary.min / 2 &&
         stands_for_infinity(*summary.min, summary.dtype, *summary.max == 0 ? 5 : 9);
}

bool may_hold_zero(const Summary& summary) {
  if (summary.zeros) return *summary.zeros > 0;
  return summary.min == 0 || summary.max == 0;
}

}  // namespace

std::string verb_of(const Call& call) {
  const Trace& trace = *call.trace;
  if (call.id.find(".parameters_grad") != std::string::npos) return "parameters_grad";
  std::string verb = lowercase(trace.kind == Trace::Kind::module ? call.op_name : trace.name);
  if (const std::size_t colons = verb.find("::"); colons != std::string::npos) {
    verb = verb.substr(colons + 2, verb.find('.', colons) - colons - 2);
  } else {
    verb.erase(0, verb.rfind('.') + 1);
  }
  const bool is_operator = verb.starts_with("__");
  verb.erase(0, verb.find_first_not_of('_'));
  verb.erase(verb.find_last_not_of('_') + 1);
  if (verb.starts_with("foreach_")) verb.erase(0, verb.find('_') + 1);
  if (verb.ends_with("operation")) verb.erase(verb.rfind("operation"));
  if (is_operator && (verb.starts_with('i') || verb == "radd" || verb == "rmul")) verb.erase(0, 1);
  return verb == "truediv" || verb == "true_divide" || verb == "divide" ? "div" : verb;
}

bool is_one_of(const Node& node, std::string_view verbs) {
  const std::string_view verb = node.verb;
  while (!verbs.empty()) {
    std::string_view word = verbs.substr(0, verbs.find(' '));
    verbs.remove_prefix(std::min(word.size() + 1, verbs.size()));
    const bool any_start = word.starts_with('*'), any_end = word.ends_with('*');
    word = word.substr(any_start, word.size() - any_start - any_end);
    if (any_start && any_end ? verb.find(word) != std::string_view::npos
        : any_start          ? verb.ends_with(word)
        : any_end            ? verb.starts_with(word)
                             : verb == word)
      return true;
  }
  return false;
}

bool sends(const Node& node) { return node.is_collective() && is_one_of(node, "send isend"); }
bool receives(const Node& node) { return node.is_collective() && is_one_of(node, "recv* irecv"); }

bool is_cast(const Node& node) {
  return is_one_of(node, "to to_copy copy cast half bfloat16 float type type_as npu_dtype_cast");
}

bool is_product(const Node& node) {
  return is_one_of(node, "linear matmul mm bmm addmm baddbmm mv addmv dot conv1d conv2d conv3d convolution");
}

bool selects(const Node& node) {
  return is_one_of(
      node,
      "where masked_* max min amax amin maximum minimum clamp* clip relu* threshold* hardtanh* "
      "nan_to_num tril triu gather index index_select* select* slice* embedding cat concat stack "
      "split chunk *pad* clone contiguous reshape view permute transpose expand* repeat* flip "
      "roll topk sort max_pool* neg abs");
}

bool mixes(const Node& node) {
  return is_product(node) || is_one_of(node,
                                       "sum mean cumsum prod var* std* einsum conv_* *norm *norm_* *loss* "
                                       "*entropy* kl_div *avg_pool* *attention*");
}

bool inspects(const Node& node) { return is_one_of(node, "isnan isinf isfinite isposinf isneginf eq ne"); }

bool is_destination(const Node& node, std::string_view input) {
  if (input == "input.out" || input.starts_with("input.out.")) return true;
  if (input != "input.0" && !input.starts_with("input.0.")) return false;
  if (node.call->backward) return false;
  if (node.is_collective())
    return receives(node) || is_one_of(node, "*all_gather* *reduce_scatter* all_to_all* scatter");
  return is_one_of(node, "copy fill zero normal uniform random exponential *_like new_*");
}

bool fills_part_of(const Node& node, const Value& input) {
  if (is_one_of(node, "reshapeandcache"))
    return &input == node.input({"intensor2"}) || &input == node.input({"intensor3"});
  return is_one_of(node, "setitem index_put* index_copy scatter *_scatter") && &input == first_operand(node);
}

const Value* first_operand(const Node& node) {
  return node.input({"self", "self.0", "input.0", "input", "input.input", "intensor0"});
}

const Value* second_operand(const Node& node) {
  return node.input({"other", "other.0", "input.1", "input.other", "exponent", "intensor1"});
}

std::optional<double> second_number(const Node& node) {
  return node.scalar({"other", "scalar", "input.1", "input.other", "exponent", "input.exponent"});
}

std::optional<double> written_special(const Node& node) {
  if (mixes(node) || is_one_of(node, "*dist normalize")) return std::nullopt;
  for (const auto& [key, attribute] : node.trace().scalars) {
    const double* number = std::get_if<double>(&attribute);
    if (number != nullptr && !std::isfinite(*number)) return *number;
  }
  return std::nullopt;
}

bool looks_like_mask(const Value& value) {
  const Summary& summary = value.summary;
  return summary.has_negative_infinity && !summary.has_nan && !summary.has_positive_infinity &&
         summary.max.value_or(0) == 0 && summary.min.value_or(0) == 0;
}

bool overflows_mask(const Node& node, const Value& output) {
  constexpr double kLargestScale = 1024;
  if (output.summary.has_nan || output.summary.has_positive_infinity) return false;
  const bool scales = is_one_of(node, "mul div");
  if (!scales && !is_cast(node) && !selects(node) && !is_one_of(node, "add sub baddbmm *log_softmax full*"))
    return false;
  bool has_mask = false;
  double others = 0;
  for (const Value& input : node.inputs) {
    const bool is_mask = !has_mask && holds_mask_value(input);
    has_mask = has_mask || is_mask;
    if (!is_mask) others = std::max(others, input.magnitude());
  }
  for (const auto& item : node.trace().scalars) {
    const double number = node.scalar({item.first}).value_or(0);
    const bool is_mask = !has_mask && stands_for_infinity(number, DType::fp64, others <= 1 ? 5 : 9);
    has_mask = has_mask || is_mask;
    if (!is_mask) others = std::max(others, std::abs(number));
  }
  return has_mask && (!scales || others <= kLargestScale);
}

const Value* outside_domain(const Node& node) {
  // The gradients of these divide by the forward call's argument, or by its root.
  if (node.forward != nullptr) {
    const Value* x = first_operand(*node.forward);
    const bool is_steep = is_one_of(node, "sqrt") && x != nullptr && may_hold_zero(x->summary);
    return is_steep ? x : outside_domain(*node.forward);
  }
  const Value* x = is_one_of(node, "div")       ? second_operand(node)
                   : is_one_of(node, "addcdiv") ? node.input({"tensor2", "tensor2.0", "input.2"})
                                                : first_operand(node);
  if (is_one_of(node, "div") && second_number(node) == 0) return first_operand(node);
  if (x == nullptr) return nullptr;
  const double low = x->summary.min.value_or(0);
  const double exponent = is_one_of(node, "pow") ? second_number(node).value_or(1) : 1;
  const bool has_pole =
      exponent < 0 || is_one_of(node, "div addcdiv rdiv rtruediv reciprocal rsqrt log log2 log10");
  const bool needs_sign = exponent != std::floor(exponent) || is_one_of(node, "sqrt rsqrt log log2 log10");
  const bool is_outside = (has_pole && may_hold_zero(x->summary)) || (needs_sign && low < 0) ||
                          (is_one_of(node, "log1p") && low <= -1) ||
                          (is_one_of(node, "acos asin") && x->magnitude() > 1) ||
                          (is_one_of(node, "atanh erfinv") && x->magnitude() >= 1);
  return is_outside ? x : nullptr;
}

}  // namespace opcheck::overflow
