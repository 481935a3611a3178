#include "judge/diagnosis/diagnosis.hpp"

#include "judge/diagnosis/match.hpp"
#include "judge/diagnosis/patterns.hpp"
#include "judge/diagnosis/quantization_slips.hpp"

namespace opcheck {

namespace {

// From the strongest kind of evidence to the weakest.
std::optional<Diagnosis> search(const FaultyOutput& faulty) {
  // With fewer violations, a fitted number would match by chance.
  constexpr std::size_t kFewestToFit = 16;
  Sample sample(faulty);
  // Where only MPFR sees the violation, fp64 cannot emulate it.
  if (!sample.elements()[sample.worst()].violates()) return special_values(faulty);
  if (auto found = wrong_ties(faulty, sample)) return found;

  const Graph graph(faulty.expected.value, faulty.arguments);
  Hypotheses hypotheses;
  for (const auto family :
       {formula_slips, unstable_forms, narrow_arithmetic, misread_fp8, quantized_inputs}) {
    for (Hypothesis& hypothesis : family(faulty, graph)) hypotheses.push_back(std::move(hypothesis));
  }
  std::optional<Diagnosis> region = wrong_region(faulty, sample);
  std::optional<Diagnosis> zeros = only_zeros(faulty);
  if (region || zeros) std::erase_if(hypotheses, [](const Hypothesis& each) { return each.foreign_range; });
  if (auto found = match_values(sample, hypotheses)) return found;
  if (zeros) return zeros;
  if (sample.violations() >= kFewestToFit) {
    if (auto found = match_values(sample, fitted_slips(faulty, graph, sample))) return found;
  }

  // Over sorted inputs, a bad range of a function is a region too: the size of the error tells which it is.
  std::optional<Diagnosis> smooth = smooth_error(faulty, graph, sample);
  if (smooth && smooth->cause == "approximation") return smooth;
  if (region) return region;
  if (smooth) return smooth;
  if (auto found = match_sizes(sample, hypotheses)) return found;
  return special_values(faulty);
}

}  // namespace

std::optional<Diagnosis> diagnose(const FaultyOutput& faulty) {
  try {
    return search(faulty);
  } catch (const std::runtime_error&) {
    return std::nullopt;  // A hypothesis that does not fit the call's shapes must not cost it its verdict
  }
}

}  // namespace opcheck
