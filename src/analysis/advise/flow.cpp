// How values pass from call to call.

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "analysis/advise/assess.hpp"
#include "runner/filters.hpp"

namespace opcheck::advise {
namespace {

std::shared_ptr<const Trace> trace_of(const Call& call) {
  if (call.trace) return call.trace;
  Trace trace{.name = call.op_name};
  for (const auto& [name, source] : call.inputs) trace.inputs.push_back({name, source});
  for (const TensorSource& source : call.outputs)
    trace.outputs.push_back({fmt::format("output.{}", trace.outputs.size()), source});
  return std::make_shared<Trace>(std::move(trace));
}

/// Where producers are not recorded, a tensor is known by these. Empty if they say too little.
std::string figures_of(const TracedTensor& tensor) {
  const auto& listed = tensor.source.statistics;
  if (!listed || !listed->min || !listed->max || listed->min == listed->max) return "";
  return fmt::format("{} {} {}", element_count(listed->shape), *listed->min, *listed->max);
}

std::vector<const Call*> innermost(std::vector<const Call*> calls) {
  std::set<std::string> parents, holders;
  for (const Call* call : calls) {
    if (!call->trace) continue;
    parents.insert(call->trace->parent);
    const std::string& path = call->origin.module;
    if (call->trace->kind != Trace::Kind::module) holders.insert(path);
    for (std::size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1))
      holders.insert(path.substr(0, dot));
  }
  holders.erase("");
  std::erase_if(calls, [&](const Call* call) {
    return call->trace && call->trace->kind == Trace::Kind::module &&
           (parents.contains(call->id) || holders.contains(call->origin.module));
  });
  return calls;
}

}  // namespace

std::vector<Site> sites_of(const std::vector<const Call*>& calls) {
  std::vector<Site> sites;
  std::unordered_map<std::string, std::size_t> makers;  // By id, and by the figures of an output
  std::set<std::string> read_going_forward;
  for (const Call* call : innermost(calls)) {
    Site site{call, trace_of(*call), {}, {}, false};
    for (const TracedTensor& input : site.trace->inputs) {
      const bool is_real = !input.source.statistics || is_float(input.source.statistics->dtype);
      const auto maker = makers.find(input.producer.empty() ? figures_of(input) : input.producer);
      if (is_real && maker != makers.end()) site.producers.push_back(maker->second);
      // The backward pass also reads what the forward pass saved. Autograd starts it from ones_like.
      bool is_gradient = input.parameter.empty() && !read_going_forward.contains(input.checksum);
      if (!input.producer.empty() && maker != makers.end()) {
        const Site& producer = sites[maker->second];
        is_gradient = producer.yields_gradients || producer.trace->name.ends_with("ones_like");
      }
      is_gradient = call->backward && is_real && (is_gradient || input.name.starts_with("grad"));
      site.gradient_inputs.push_back(is_gradient);
      site.yields_gradients = site.yields_gradients || is_gradient;
      if (!call->backward && !input.checksum.empty()) read_going_forward.insert(input.checksum);
    }
    // msProbe lists a module's parameter gradients by themselves.
    if (call->backward && site.trace->inputs.empty() && site.trace->kind == Trace::Kind::module)
      site.yields_gradients = true;
    makers[call->id] = sites.size();
    for (const TracedTensor& output : site.trace->outputs) {
      if (const std::string figures = figures_of(output); !figures.empty()) makers[figures] = sites.size();
    }
    sites.push_back(std::move(site));
  }
  return sites;
}

void protect_inputs(const std::vector<Site>& sites, std::vector<std::optional<CallAdvice>>& advice) {
  std::vector<const CallAdvice*> served(sites.size());
  for (std::size_t i = sites.size(); i-- > 0;) {
    if (!advice[i] || advice[i]->backward) continue;
    CallAdvice& call = *advice[i];
    const bool is_delicate = call.needs_exact_inputs;
    if (served[i] != nullptr && call.precision <= Precision::fp32_inside) {
      call.precision = Precision::fp32;
      call.cause = Cause::feeds;
      call.reason = fmt::format("it feeds {}, which needs the digits", entry_name(served[i]->id));
    }
    if (!is_delicate && (served[i] == nullptr || call.terms > 1)) continue;
    for (const std::size_t producer : sites[i].producers) served[producer] = is_delicate ? &call : served[i];
  }
}

}  // namespace opcheck::advise
