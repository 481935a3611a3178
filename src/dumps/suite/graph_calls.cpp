#include "dumps/suite/graph_calls.hpp"

#include <set>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/dump.hpp"
#include "dumps/graph/graph.hpp"

namespace opcheck::suite {

std::vector<Call> graph_calls(const StrictJson& from, const StrictJson& op) {
  const auto index =
      (std::filesystem::path(from.file()).parent_path() / from.text() / "opcheck.jsonl").lexically_normal();
  if (std::error_code ignored; !std::filesystem::is_regular_file(index, ignored))
    from.refuse(fmt::format("there is no file {}. Give the path of a dump's folder, from this file's folder",
                            index.string()));
  std::vector<Call> calls;
  std::set<std::pair<std::string, bool>> seen;
  std::set<std::string> kernels;
  DumpSink sink;
  sink.add = [&](Call call) {
    if (!call.graph) return;
    kernels.insert(call.op_name);
    const bool is_named = call.op_name == op.text() || call.op_name.ends_with("::" + op.text());
    if (is_named && seen.emplace(call.graph->graph->id, call.backward).second)
      calls.push_back(std::move(call));
  };
  from.placed([&] { read_native_index(index, "", {}, sink); });
  if (calls.empty()) {
    op.refuse(fmt::format("{} has no call of this kernel with a graph. Those that it has are: {}",
                          index.string(),
                          kernels.empty() ? "none" : join({kernels.begin(), kernels.end()}, ", ")));
  }
  return calls;
}

}  // namespace opcheck::suite
