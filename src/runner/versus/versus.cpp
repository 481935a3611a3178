#include "runner/versus/versus.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "dumps/msprobe/context.hpp"
#include "judge/legacy/legacy.hpp"
#include "runner/filters.hpp"
#include "runner/result_json.hpp"

namespace opcheck {
namespace {

namespace fs = std::filesystem;

std::vector<Result> read_results(const fs::path& file) {
  std::vector<Result> results;
  try {
    SavedCheck(file).for_each_result([&](Result result) { results.push_back(std::move(result)); });
    if (std::ranges::all_of(results, [](const Result& result) { return result.details.empty(); }))
      reject("none of its results has details");
  } catch (const Error& error) {
    reject("{}: {}. Write it with `opcheck --input DUMP --details --json FILE`", file.string(), error.what());
  }
  return results;
}

/// An id without what differs between two runs: the process id, in msProbe's "proc123" and ATB's "0_123".
std::string place_of(const std::string& id) {
  std::vector<std::string> parts = split(id, '/');
  for (std::size_t i = 0; i + 1 < parts.size(); ++i) {
    const std::vector<std::string> numbers = split(parts[i], '_');
    if (parts[i] == "rank" || number_after("proc", parts[i])) parts[i] = "rank0";
    if (numbers.size() == 2 && parse_integer(numbers[0]) && parse_integer(numbers[1])) parts[i] = numbers[0];
  }
  return join(parts, "/");
}

/// Among several backends or processes, only an exact namesake is a sure match.
const Result* counterpart(const Result& result, std::vector<const Result*> candidates) {
  if (candidates.size() > 1)
    std::erase_if(candidates, [&](const Result* r) { return r->backend != result.backend; });
  if (candidates.size() > 1) std::erase_if(candidates, [&](const Result* r) { return r->id != result.id; });
  return candidates.size() == 1 ? candidates[0] : nullptr;
}

Ruling ruling_on(const Result& device, const Result* golden) {
  if (device.verdict == Verdict::error) return {Verdict::error, device.message};
  if (golden == nullptr) return {Verdict::skip, "the golden report has no one result for this call"};
  if (golden->verdict == Verdict::error) return {Verdict::error, "in the golden report: " + golden->message};
  if (device.details.empty()) return {Verdict::skip, "it was not checked"};
  if (golden->details.empty()) return {Verdict::skip, "it was not checked in the golden report"};
  if (device.generated_inputs != golden->generated_inputs)
    return {Verdict::skip, "one side has generated inputs, and the other recorded ones"};
  const auto alike = [](const OutputDetails& a, const OutputDetails& b) {
    return a.dtype == b.dtype && a.shape == b.shape;
  };
  if (device.op != golden->op || !std::ranges::equal(device.details, golden->details, alike))
    return {Verdict::skip, "the two calls differ in operator, dtype or shape"};

  const std::string api = msprobe::EntryName(entry_name(device.id)).api;
  Ruling whole{Verdict::skip, ""};
  for (std::size_t i = 0; i < device.details.size(); ++i) {
    Ruling ruling = ratio_ruling(device.details[i], golden->details[i], api);
    if (ruling.verdict == Verdict::fail) {
      if (device.details.size() > 1) ruling.reason = fmt::format("output {}: {}", i, ruling.reason);
      return ruling;
    }
    if (whole.verdict == Verdict::skip) whole = ruling;
  }
  // The rule's floors hide small errors, and a fault that both devices share.
  if (whole.verdict == Verdict::pass && device.verdict == Verdict::fail)
    whole.reason = "it fails in its own report";
  return whole;
}

}  // namespace

Report judge_versus(const fs::path& device, const fs::path& golden) {
  Report report;
  report.input = device.string();
  report.standard = "ratios";
  report.reference = golden.string();
  const std::vector<Result> ours = read_results(device);
  const std::vector<Result> theirs = read_results(golden);
  std::map<std::string, std::vector<const Result*>> by_place;
  for (const Result& result : theirs) by_place[place_of(result.id)].push_back(&result);

  std::set<std::string> places;
  const auto add = [&](const Result& about, const Ruling& ruling) {
    Result& result = report.results.emplace_back();
    result.id = about.id;
    result.op = about.op;
    result.backward = about.backward;
    result.backend = about.backend;
    result.generated_inputs = about.generated_inputs;
    result.dtype = about.dtype;
    result.shape = about.shape;
    result.verdict = ruling.verdict;
    result.message = ruling.reason;
    places.insert(place_of(about.id));
    if (std::ranges::count(report.backends, about.backend, &BackendInfo::name) == 0)
      report.backends.push_back({about.backend, ""});
  };
  for (const Result& result : ours)
    add(result, ruling_on(result, counterpart(result, by_place[place_of(result.id)])));
  for (const Result& result : theirs) {
    if (places.contains(place_of(result.id))) continue;
    add(result, result.verdict == Verdict::error
                    ? ruling_on({}, &result)
                    : Ruling{Verdict::skip, "only the golden report has this call"});
  }
  report.calls = std::ssize(places);
  return report;
}

}  // namespace opcheck
