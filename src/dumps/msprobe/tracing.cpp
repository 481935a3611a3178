#include "dumps/msprobe/tracing.hpp"

#include <fmt/core.h>

#include <span>

#include "dumps/msprobe/values.hpp"

namespace opcheck::msprobe {
namespace {

class Tracer {
 public:
  Tracer(const std::filesystem::path& index, Call& call) : index_(index), call_(call) {}

  void walk(const Json& value, const std::string& name, std::vector<TracedTensor>& side, int depth = 0) {
    constexpr int kDeepest = 32;
    if (is_tensor(value)) {
      call_.trace(side, name, [&] {
        const Json& checksum = member(value, "md5");
        return TracedTensor{name, tensor_source(value, index_), std::nullopt,
                            checksum.is_string() ? "msprobe:" + checksum.get<std::string>() : ""};
      });
    } else if (member(value, "type").is_string()) {
      const std::optional<Attribute> scalar = attribute_of(value);
      if (scalar && &side == &call_.traced_inputs) call_.scalars[name] = *scalar;
    } else if (depth == kDeepest) {
      call_.unreadable.push_back(fmt::format("{}: it is nested too deeply", name));
    } else if (value.is_structured()) {
      for (const auto& item : value.items())
        walk(item.value(), fmt::format("{}.{}", name, item.key()), side, depth + 1);
    }
  }

 private:
  const std::filesystem::path& index_;
  Call& call_;
};

}  // namespace

void trace(Call& call, const EntryName& name, const Json& entry, const std::filesystem::path& index) {
  call.is_traced = true;
  call.dump_name =
      name.is_module || name.direction.empty() ? name.api : fmt::format("{}.{}", name.prefix, name.api);
  if (name.is_module) call.kind = Call::Kind::module;
  if (is_collective(name)) call.kind = Call::Kind::collective;
  Tracer tracer(index, call);
  if (name.direction == "parameters_grad") return tracer.walk(entry, "gradient", call.traced_outputs);
  for (const char* key : {"input_args", "input_kwargs", "input"})
    tracer.walk(member(entry, key), "input", call.traced_inputs);
  constexpr std::string_view kParameters = "parameters";
  const std::size_t first_parameter = call.traced_inputs.size();
  tracer.walk(member(entry, "parameters"), "parameters", call.traced_inputs);
  for (TracedTensor& weight : std::span(call.traced_inputs).subspan(first_parameter))
    weight.parameter = name.path + weight.name.substr(kParameters.size());
  tracer.walk(member(entry, "output"), "output", call.traced_outputs);
}

}  // namespace opcheck::msprobe
