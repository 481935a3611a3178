// Whether the kernel, the dtype's range or the arguments are at fault.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analysis/overflow/blame.hpp"
#include "analysis/overflow/roles.hpp"

namespace opcheck::overflow {
namespace {

void settle(Outbreak& outbreak, Fault fault, bool proven, std::string reason) {
  outbreak.fault = fault;
  outbreak.proven = proven;
  outbreak.reason = std::move(reason);
}

std::string limit_of(DType dtype) {
  return fmt::format("{} ends at {:.5g}", name(dtype), format_of(dtype).max);
}

std::string domain_text(const CallNode& node, const Value& input) {
  if (node.forward != nullptr)
    return fmt::format("the gradient of {} is unbounded or undefined at its {}", plain_name(*node.call),
                       input.tensor->name);
  if (node.has(Trait::divide | Trait::add_quotient | Trait::reciprocal)) return "it divides by zero";
  const double low = input.summary.min.value_or(0);
  if (low == 0) return fmt::format("it takes {} of 0", plain_name(*node.call));
  return fmt::format("it takes {} of values from {:.5g} to {:.5g}", plain_name(*node.call), low,
                     input.summary.max.value_or(0));
}

bool settle_by_reference(const CallNode& node, const Procedure& procedure, Outbreak& outbreak) {
  const std::optional<Recomputed> call = recompute(*node.call, procedure);
  if (!call) return false;
  const Value* outside = outside_domain(node);
  const bool has_mask = node.bad_input() != nullptr;
  Index fitting = 0, beyond = 0, undefined = 0;
  double example = 0, largest = 0;
  DType dtype = DType::fp32;
  for (std::size_t i = 0; i < call->exact.size(); ++i) {
    const DType own = call->recorded[i].dtype();
    // A sound kernel may round a value at the very end of the range beyond it.
    const double limit = format_of(own).max - 2 * ulp(own, format_of(own).max);
    call->for_each(i, [&](double got, double exact) {
      if (std::isfinite(got) || (got == exact && has_mask)) return;
      if (fitting == 0) dtype = own;
      if (std::abs(exact) <= limit) {
        if (fitting++ == 0) example = exact;
      } else if (std::isnan(exact) || (std::isinf(exact) && outside != nullptr)) {
        ++undefined;
      } else {
        ++beyond;
        largest = std::max(largest, std::abs(exact));
      }
    });
  }
  const auto too_wide =
      std::ranges::find_if(node.inputs, [&](auto& x) { return x.magnitude() > format_of(dtype).max; });
  if (too_wide != node.inputs.end() && is_product(node)) {
    settle(outbreak, Fault::range, true,
           fmt::format("its {} reaches {:.5g} and is cast first, but {}", too_wide->tensor->name,
                       too_wide->magnitude(), limit_of(dtype)));
  } else if (fitting > 0) {
    const Result& result = call->result;
    settle(outbreak, Fault::kernel, true,
           fmt::format("at {} of these elements the exact result fits {}, such as {:.5g}{}", fitting,
                       name(dtype), example,
                       result.cause.empty() ? "" : fmt::format(". The check says: {}", result.message)));
  } else if (undefined > 0) {
    settle(
        outbreak, Fault::undefined, true,
        fmt::format("{}, so no kernel or dtype can give a number",
                    outside != nullptr ? domain_text(node, *outside) : "the exact result is undefined too"));
  } else if (beyond > 0) {
    settle(outbreak, Fault::range, true,
           fmt::format("the exact result reaches {:.5g}, and {}. The kernel is right", largest,
                       limit_of(dtype)));
  }
  return outbreak.proven;
}

void settle_by_bounds(const CallNode& node, const Value& output, Outbreak& outbreak) {
  constexpr double kRounding = 1.01;
  if (const Value* outside = outside_domain(node))
    return settle(outbreak, Fault::undefined, node.forward == nullptr, domain_text(node, *outside));
  const DType dtype = output.summary.dtype;
  const double limit = format_of(dtype).max;
  const std::optional<Bounds> bounds = bounds_of(node);
  const bool has_tensors = output.tensor->source.saved;
  const char* remedy =
      has_tensors ? "opcheck cannot recompute this call" : "Capture this step with tensors to be sure";
  if (!bounds) {
    settle(outbreak, Fault::unknown, false,
           fmt::format("its inputs are finite, and their statistics do not bound its result. {}", remedy));
  } else if (bounds->least > limit) {
    settle(outbreak, Fault::range, true,
           fmt::format("the exact result reaches at least {:.5g}, and {}", bounds->least, limit_of(dtype)));
  } else if (bounds->most * kRounding < limit && !(is_product(node) && node.largest_input() > limit)) {
    settle(outbreak, Fault::kernel, true,
           fmt::format("its inputs bound the exact result by {:.5g}, and {}", bounds->most, limit_of(dtype)));
  } else {
    settle(outbreak, bounds->likely > limit ? Fault::range : Fault::unknown, false,
           fmt::format("its inputs allow results up to {:.5g}, and {}. {}", bounds->most, limit_of(dtype),
                       remedy));
  }
}

void settle_collective(const CallNode& node, const Value& output, Outbreak& outbreak) {
  double sum = 0;
  for (const CallNode* partner : *node.partners) sum += partner->largest_input();
  const DType dtype = output.summary.dtype;
  if (node.has(Trait::sums) && sum > format_of(dtype).max) {
    return settle(outbreak, Fault::range, false,
                  fmt::format("every rank's input is finite, but their sum may reach {:.5g}, and {}. Divide "
                              "before reducing, or reduce in fp32",
                              sum, limit_of(dtype)));
  }
  settle(
      outbreak, Fault::unknown, false,
      fmt::format("the inputs of the {} ranks here are finite, and too small to overflow. Either a rank is "
                  "missing from the dump, or the transfer is at fault",
                  node.partners->size()));
}

void settle_mask(const Event& event, Outbreak& outbreak) {
  const Event& mask = *event.mask;
  outbreak.mask = mask.node->call->id;
  const std::string source = mask.value->parameter.empty()
                                 ? fmt::format("{} of {}", mask.value->tensor->name, outbreak.mask)
                                 : fmt::format("{}, first used by {}", mask.value->parameter, outbreak.mask);
  if (mask.kind == Event::Kind::unwritten) {
    settle(outbreak, Fault::input, false,
           fmt::format("it reads memory that may never have been written: {}", source));
  } else if (takes_masks(*event.node) && mask.value->summary.has_negative_infinity) {
    settle(outbreak, Fault::mask, true,
           fmt::format("a row is masked entirely, so softmax gives 0/0. The mask is {}", source));
  } else {
    settle(outbreak, Fault::mask, true,
           fmt::format("it computes with a deliberate infinity, as in 0 * inf or a sum. That comes from {}",
                       source));
  }
}

std::string first_occurrence(const Event& event) {
  const CallNode* before = event.node->previous;
  if (!event.value->parameter.empty())
    return "this weight is already bad when first used. Capture an earlier step, or check the checkpoint";
  if (before == nullptr || before->step != event.node->step)
    return "it is already bad in the step's first call: it is the batch or a weight, or was made before that "
           "call";
  return fmt::format(
      "it is already bad when first seen: it is the batch or a weight, or was made by a call that "
      "was not recorded, after {}",
      before->call->id);
}

}  // namespace

void Recomputed::for_each(std::size_t output, const std::function<void(double, double)>& visit) const {
  if (!is_float(recorded[output].dtype()) || recorded[output].size() != exact[output].size()) return;
  for_each_value(recorded[output], exact[output], visit);
}

std::optional<Recomputed> recompute(const Call& call, const Procedure& procedure) {
  if (call.obstacle || call.has_unsaved_input() || !call.has_saved_outputs()) return std::nullopt;
  Recomputed found;
  const auto obstacle = attempt([&] {
    found.result = check_call(call, procedure).at(0);
    found.exact = exact_answer(call, found.result, procedure);
    for (const TensorSource& source : call.outputs) found.recorded.push_back(source.load());
  });
  return obstacle || found.exact.size() != found.recorded.size() ? std::nullopt
                                                                 : std::optional(std::move(found));
}

void find_fault(const Event& event, const Procedure& procedure, Outbreak& outbreak) {
  const CallNode& node = *event.node;
  if (event.kind == Event::Kind::seen) return settle(outbreak, Fault::input, true, first_occurrence(event));
  if (event.kind == Event::Kind::written)
    return settle(outbreak, Fault::input, true, "the program passes NaN as an argument");
  if (event.kind == Event::Kind::arrived) {
    return settle(outbreak, Fault::elsewhere, false,
                  "it came in through this collective, and not all of the other ranks are here. Give --input "
                  "the folder that holds every rank, or capture them all");
  }
  if (node.is_collective()) return settle_collective(node, *event.value, outbreak);
  if (!settle_by_reference(node, procedure, outbreak)) settle_by_bounds(node, *event.value, outbreak);
  if (event.mask != nullptr && outbreak.fault != Fault::kernel) return settle_mask(event, outbreak);
  if (!outbreak.proven && written_special(node))
    return settle(outbreak, Fault::undefined, true, "it computes with an infinite argument, as in 0 * inf");
  if (event.kind == Event::Kind::hidden && outbreak.fault == Fault::unknown)
    outbreak.reason =
        "its inputs are finite, and the dump does not hold the part of it that made these values";
}

}  // namespace opcheck::overflow
