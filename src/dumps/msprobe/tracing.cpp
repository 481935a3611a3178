#include "dumps/msprobe/tracing.hpp"

#include <fmt/core.h>

#include <span>

#include "dumps/msprobe/values.hpp"

namespace opcheck::msprobe {
namespace {

class Tracer {
 public:
  Tracer(const std::filesystem::path& index, Trace& trace) : index_(index), trace_(trace) {}

  void walk(const Json& value, const std::string& name, std::vector<TracedTensor>& side, int depth = 0) {
    constexpr int kDeepest = 32;
    if (is_tensor(value)) {
      trace_.add(side, name, [&] {
        const Json& checksum = member(value, "md5");
        return TracedTensor{name, tensor_source(value, index_), std::nullopt,
                            checksum.is_string() ? "msprobe:" + checksum.get<std::string>() : ""};
      });
    } else if (member(value, "type").is_string()) {
      const std::optional<Attribute> scalar = attribute_of(value);
      if (scalar && &side == &trace_.inputs) trace_.scalars[name] = *scalar;
    } else if (depth == kDeepest) {
      trace_.unreadable.push_back(fmt::format("{}: it is nested too deeply", name));
    } else if (value.is_structured()) {
      for (const auto& item : value.items())
        walk(item.value(), fmt::format("{}.{}", name, item.key()), side, depth + 1);
    }
  }

 private:
  const std::filesystem::path& index_;
  Trace& trace_;
};

}  // namespace

Trace trace_of(const EntryName& name, const Json& entry, const std::filesystem::path& index) {
  Trace trace;
  trace.name =
      name.is_module || name.direction.empty() ? name.api : fmt::format("{}.{}", name.prefix, name.api);
  if (name.is_module) trace.kind = Trace::Kind::module;
  if (is_collective(name)) trace.kind = Trace::Kind::collective;
  Tracer tracer(index, trace);
  if (name.direction == "parameters_grad") {
    tracer.walk(entry, "gradient", trace.outputs);
    return trace;
  }
  for (const char* key : {"input_args", "input_kwargs", "input"})
    tracer.walk(member(entry, key), "input", trace.inputs);
  constexpr std::string_view kParameters = "parameters";
  const std::size_t first_parameter = trace.inputs.size();
  tracer.walk(member(entry, "parameters"), "parameters", trace.inputs);
  for (TracedTensor& weight : std::span(trace.inputs).subspan(first_parameter))
    weight.parameter = name.path + weight.name.substr(kParameters.size());
  tracer.walk(member(entry, "output"), "output", trace.outputs);
  return trace;
}

}  // namespace opcheck::msprobe
