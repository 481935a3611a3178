#include "judge/modes/candidates.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "judge/modes/split_search.hpp"
#include "reference/rewrite.hpp"

namespace opcheck {
namespace {

using ModeKind = DeviceMode::Kind;
using Proof = ModeCandidate::Proof;

/// Beyond this, the squares of a product's factors take too much memory.
constexpr Index kMostSquaredTerms = Index{1} << 16;

/// The latitude where a library's choices matter, such as the order of the terms or the interval of
/// promotion.
constexpr double kUnknownDetails = 2;

/// A graph's result is a simulation, which does not follow a change of the steps behind it.
Expr steps_of(const Expr& formula) { return formula.node()->simulation ? input(formula, 0) : formula; }

/// The candidates for the products with factors of one dtype, on one kind of device.
class CandidateList {
 public:
  CandidateList(const FaultyOutput& faulty, const DeviceProfile& profile, DType factors, Sample& sample,
                std::vector<ModeCandidate>& found)
      : faulty_(faulty),
        profile_(profile),
        products_(std::make_shared<Products>(steps_of(faulty.expected.value), factors)),
        sample_(sample),
        found_(found) {}

  void add_units() {
    const bool is_known = faulty_.context.device.profile != nullptr;
    const ModeState state{is_known ? Permission::permitted : Permission::unknown_device};
    for (const MatrixUnit& unit : profile_.units_for(products_->factors())) {
      if (unit.flushes && is_known) add_flushes(unit);
      // The roundings of a 16-bit attention dwarf what such a unit loses.
      const bool is_negligible =
          is_near_fp32(unit) && (!unit.truncates() || (products_->list().size() > 1 && !has_wide_result()));
      if (!is_negligible) add_unit(unit, {unit.name, unit_claim(unit), "accumulator-precision", "", state});
    }
  }

  void add_mode(const DeviceMode& mode, const ModeState& state) {
    const ModeCandidate blank{mode.name, "", "accumulator-precision", mode.turn_off, state};
    switch (mode.kind) {
      case ModeKind::rounded_factors: return add_rounded_factors(mode, blank);
      case ModeKind::three_products: return add_three_products(mode, blank);
      case ModeKind::split_k: return add_split(blank);
      case ModeKind::fast_accumulation:
      case ModeKind::fp16_accumulation: break;
    }
    for (MatrixUnit unit : profile_.units_for(products_->factors())) {
      ModeCandidate candidate = blank;
      if (mode.kind == ModeKind::fast_accumulation) {
        if (unit.promotion == 0 || unit.promotion >= products_->most_terms()) continue;
        unit.promotion = 0;
        candidate.claim = unit_claim(unit) + ", and never moves the sum to fp32";
      } else {
        if (faulty_.rule.dtype() != DType::fp16) continue;
        unit.result = DType::fp16;
        unit.promotion = 0;
        candidate.claim = fmt::format("matches {} with an fp16 accumulator", unit.name);
        candidate.is_standard = false;
      }
      add_unit(unit, candidate);
    }
  }

 private:
  [[nodiscard]] bool has_wide_result() const { return !is_narrow_float(products_->factors()); }

  static std::string unit_claim(const MatrixUnit& unit) {
    if (is_near_fp32(unit)) return fmt::format("matches the truncated sums of {}", unit.name);
    const int bits =
        unit.alignment_bits > 0 ? std::min(unit.alignment_bits, unit.result_bits) : unit.result_bits;
    return fmt::format("matches {}, which keeps {} bits", unit.name, bits);
  }

  /// Some kernels, such as FlashAttention, go through the terms from the last.
  void add_models_in_both_orders(ModeCandidate& candidate, const Emulation::Multiplier& multiplier) const {
    add_models(candidate, multiplier);
    add_models(candidate, [multiplier](const Product& product) {
      const auto* a = static_cast<const double*>(product.a);
      std::vector<double> rows(a, a + product.rows * product.terms);
      std::vector<double> columns = columns_of(product);
      for (std::vector<double>* lines : {&rows, &columns}) {
        for (auto line = lines->begin(); line != lines->end(); line += product.terms)
          std::reverse(line, line + product.terms);
      }
      multiplier(
          {product.result, rows.data(), columns.data(), true, product.rows, product.columns, product.terms});
    });
  }

  /// Libraries add a bias last, and the instruction itself starts from it.
  void add_models(ModeCandidate& candidate, const Emulation::Multiplier& multiplier) const {
    for (const bool from_addend : {false, true}) {
      if (from_addend && !products_->has_addend()) continue;
      candidate.models.emplace_back([products = products_, multiplier, from_addend](Emulation& emulation) {
        return products->emulated(emulation, multiplier, from_addend);
      });
    }
  }

  template <class Change>
  [[nodiscard]] std::function<Expr(const Expr&)> on_products(const Change& change) const {
    return [change, factors = products_->factors()](const Expr& formula) {
      return change(Products(formula, factors));
    };
  }

  void add_unit(const MatrixUnit& unit, ModeCandidate candidate) {
    add_models_in_both_orders(candidate, products_->multiplier_of(unit));
    if (unit.promotion > 0 || is_near_fp32(unit)) candidate.latitude = kUnknownDetails;
    if (is_near_fp32(unit)) {
      candidate.budget = on_tensor_cores;
      candidate.tensor_core_u = tensor_core_threshold(unit);
    } else {
      candidate.budget =
          on_products([unit](const Products& products) { return with_narrow_sums(products, unit); });
    }
    found_.push_back(std::move(candidate));
  }

  void add_flushes(const MatrixUnit& unit) {
    const Format& format = format_of(products_->factors());
    const FactorRounding flush{format.fraction_bits, RoundingDirection::nearest_even, format.min_normal};
    ModeCandidate candidate{"flush to zero",         fmt::format("loses subnormal numbers in {}", unit.name),
                            "flush-to-zero",         "",
                            {Permission::permitted}, Proof::budget};
    add_models(candidate, products_->multiplier_of(unit));
    candidate.budget = on_products([flush, copies = copies_](const Products& products) {
      return with_flushed_sums(Products((*copies)(products, flush, flush), products.factors()));
    });
    found_.push_back(std::move(candidate));
  }

  /// Ties are too rare to matter in a sample.
  [[nodiscard]] Model rounding_model(int bits, const std::array<RoundingDirection, 2>& directions,
                                     bool only_given, const std::optional<MatrixUnit>& unit) const {
    const Format& fp32 = format_of(DType::fp32);
    const Format format =
        float_format(1 + fp32.exponent_bits + bits, fp32.exponent_bits, bits, fp32.bias, fp32.specials);
    return [products = products_, format, directions, only_given, unit](Emulation& emulation) {
      Expr formula = products->changed([&](const Expr& product, const std::optional<Expr>& /*addend*/) {
        std::vector<Expr> factors{input(product, 0), input(product, 1)};
        for (const std::size_t i : {0, 1}) {
          if (only_given && !is_given(*factors[i].node())) continue;
          const bool truncates = directions.at(i) == RoundingDirection::toward_zero;
          factors[i] = emulation.rounded(
              factors[i], {format, truncates ? Rounding::Mode::toward_zero : Rounding::Mode::nearest});
        }
        return with_inputs(product, factors);
      });
      if (!unit) return formula;
      return Products(formula, products->factors())
          .emulated(emulation, products->multiplier_of(*unit), false);
    };
  }

  void add_rounded_factors(const DeviceMode& mode, ModeCandidate blank) {
    const MatrixUnit unit = profile_.unit_of(mode);
    const int bits = mode.fraction_bits;
    blank.cause = "input-precision";
    blank.claim =
        fmt::format("multiplies in {}, which keeps {} fraction bits of each factor", mode.name, bits);
    blank.is_standard = bits >= format_of(DType::fp16).fraction_bits;
    blank.tensor_core_u = tensor_core_threshold(unit);
    const auto add_rounding_models = [&](ModeCandidate& candidate, const auto& directions, bool only_given) {
      candidate.models.push_back(rounding_model(bits, directions, only_given, std::nullopt));
      for (const MatrixUnit& each : profile_.units) {
        // A family has the unit of each of its generations.
        const bool may_be_used = each.id == unit.id || (profile_.is_family && each.factors.empty());
        if (may_be_used && each.truncates())
          candidate.models.push_back(rounding_model(bits, directions, only_given, each));
      }
    };

    std::vector<std::array<RoundingDirection, 2>> pairs;
    pairs.reserve(3 * mode.roundings.size());
    for (const RoundingDirection direction : mode.roundings) pairs.push_back({direction, direction});
    // A library may round one factor itself, and leave the other to an instruction that truncates.
    const bool may_mix =
        unit.truncates() && std::ranges::count(mode.roundings, RoundingDirection::toward_zero) > 0;
    for (const RoundingDirection direction : mode.roundings) {
      if (!may_mix || direction == RoundingDirection::toward_zero) continue;
      pairs.push_back({direction, RoundingDirection::toward_zero});
      pairs.push_back({RoundingDirection::toward_zero, direction});
    }
    const bool are_given = products_->are_factors_given();
    for (const auto& directions : pairs) {
      if (directions[0] != directions[1] && !are_given) continue;
      ModeCandidate candidate = blank;
      candidate.proof = Proof::budget;
      add_rounding_models(candidate, directions, true);
      candidate.budget = on_products([bits, directions, copies = copies_](const Products& products) {
        return on_tensor_cores((*copies)(products, {bits, directions[0]}, {bits, directions[1]}));
      });
      found_.push_back(std::move(candidate));
    }

    // Which way a computed factor rounds depends on its own error, so there only the size can be known.
    if (are_given && products_->most_terms() > kMostSquaredTerms) return;
    blank.proof = are_given ? Proof::values : Proof::size;
    blank.budget = on_products(
        [bits](const Products& products) { return on_tensor_cores(with_rounding_errors(products, bits)); });
    for (const RoundingDirection direction : mode.roundings) {
      if (direction == mode.roundings[0] || direction == RoundingDirection::toward_zero)
        add_rounding_models(blank, std::array{direction, direction}, false);
    }
    found_.push_back(std::move(blank));
  }

  void add_three_products(const DeviceMode& mode, ModeCandidate candidate) {
    const MatrixUnit unit = profile_.unit_of(mode);
    const int bits = mode.fraction_bits;
    candidate.claim =
        fmt::format("makes each product from three with {}-bit fractions, on {}", bits, unit.name);
    add_models(candidate,
               [unit, bits](const Product& product) { multiply_add_in_three(unit, bits, product); });
    candidate.latitude = kUnknownDetails;
    candidate.tensor_core_u = 3 * tensor_core_threshold(unit);
    candidate.budget = on_products([bits](const Products& products) {
      return on_tensor_cores(with_rounding_errors(products, 2 * bits));
    });
    found_.push_back(std::move(candidate));
  }

  void add_split(ModeCandidate candidate) {
    const DType dtype = products_->factors();
    if (faulty_.rule.dtype() != dtype || !is_16_bit_float(dtype)) return;
    const std::optional<FoundSplit> found = find_split(faulty_, *products_, sample_);
    if (!found) return;
    candidate.claim =
        fmt::format("splits each sum into {} parts, and stores {} in {} (split-K)", found->split.parts.size(),
                    found->split.stored == Split::Stored::parts ? "them" : "their running sum", name(dtype));
    candidate.proof = Proof::values;
    candidate.models.emplace_back([products = products_, found, dtype](Emulation& emulation) {
      const auto multiplier = [found, dtype](const Product& product) {
        found->split.multiply_add(product, format_of(dtype));
      };
      return products->emulated(emulation, multiplier, found->from_addend);
    });
    candidate.budget = on_products(
        [found](const Products& products) { return with_split(products, found->split, found->from_addend); });
    found_.push_back(std::move(candidate));
  }

  const FaultyOutput& faulty_;
  const DeviceProfile& profile_;
  std::shared_ptr<const Products> products_;
  std::shared_ptr<RoundedFactors> copies_ = std::make_shared<RoundedFactors>();
  Sample& sample_;
  std::vector<ModeCandidate>& found_;
};

/// What --allow tf32 means: HF32 too, on any device and whatever the switches say.
bool is_like_tf32(const DeviceMode& mode) {
  return mode.kind <= ModeKind::three_products && mode.fraction_bits >= format_of(DType::fp16).fraction_bits;
}

}  // namespace

std::vector<ModeCandidate> mode_candidates(const FaultyOutput& faulty, Sample& sample) {
  const Device& device = faulty.context.device;
  const bool allows_tf32 = faulty.rule.thresholds().allow_tf32 > 0;
  std::vector<ModeCandidate> found;
  for (const DType factors : factor_dtypes(faulty.expected.value)) {
    const std::size_t first = found.size();
    const auto is_allowed = [&](const DeviceMode& mode) {
      return allows_tf32 && is_like_tf32(mode) && applies_to(mode, faulty.op, factors);
    };
    std::vector<const DeviceProfile*> profiles = possible_profiles(device);
    const std::size_t own = profiles.size();
    if (allows_tf32 && std::ranges::none_of(profiles[0]->modes, is_allowed))
      std::ranges::copy(possible_profiles({}), std::back_inserter(profiles));
    for (std::size_t i = 0; i < profiles.size(); ++i) {
      CandidateList list(faulty, *profiles[i], factors, sample, found);
      if (i < own) list.add_units();
      for (const DeviceMode& mode : profiles[i]->modes) {
        if (is_allowed(mode)) {
          list.add_mode(mode, {Permission::permitted});
        } else if (i < own && applies_to(mode, faulty.op, factors)) {
          list.add_mode(mode, state_of(mode, *profiles[i], device, faulty.arguments));
        }
      }
    }
    std::map<std::string, int> namesakes;
    for (ModeCandidate& each : std::span(found).subspan(first)) {
      each.key = fmt::format("{} {} {}", name(factors), each.claim, static_cast<int>(each.proof));
      each.key += std::to_string(namesakes[each.key]++);
    }
  }
  std::ranges::stable_sort(found, {}, [](const ModeCandidate& each) { return each.state.permission; });
  return found;
}

}  // namespace opcheck
