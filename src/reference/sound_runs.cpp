#include "reference/sound_runs.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace opcheck {
namespace {

using Kind = Node::Kind;

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

/// A random error is `own` times a step's largest error times a uniform number of each element's own, plus
/// `common` times that largest error in a direction that all elements share.
struct ErrorShares {
  double own;
  double common;
};

/// One rounding. Values that were rounded before are few and round alike, which the common part stands for.
constexpr ErrorShares kRounding{1 - 1.0 / 64, 1.0 / 64};

/// A rounding of some multiple of the value, whose largest error occurs only at the start of a binade.
constexpr ErrorShares kScaledRounding{0.75, 1.0 / 64};

/// The bound of several roundings.
constexpr ErrorShares kSeveralRoundings{0.5, 1.0 / 64};

/// The error of a sum or a library function is allowed several times its usual size. It may be biased, as
/// when tensor cores truncate, so the common part alone gives a limit of about the whole allowance.
constexpr ErrorShares kAllowance{0.3, 1.0 / 8};

/// An argument's error is multiplied by this where it decides a jump.
constexpr double kExaggeration = 6;

bool is_plain_storage(const Node& node) { return node.kind == Kind::stored && node.inputs.size() == 1; }

bool is_one_rounding(const Node& node) {
  return is_source(node) || (node.kind == Kind::binary && node.binary <= Binary::gate);
}

bool is_exact_step(const Node& node) {
  if (is_source(node)) return !is_float(node.tensor->dtype());
  return node.step && !node.step->rounds && node.kind != Kind::stored;
}

ErrorShares shares_of(const Node& node) {
  if (is_plain_storage(node)) return node.any_scale ? kScaledRounding : kRounding;
  if (is_one_rounding(node)) return kRounding;
  const bool divides = node.kind == Kind::binary && node.binary == Binary::divide;
  return node.kind == Kind::stored || divides ? kSeveralRoundings : kAllowance;
}

/// Moves each value by a random share of its error. Like a real rounding, that depends on the value's digits
/// alone: so equal values err alike, and one that the format holds does not err.
void add_random_error(const Node& node, Tile& tile, Index count, const ErrorModel& model,
                      std::uint64_t seed) {
  constexpr std::uint64_t kFraction = (std::uint64_t{1} << 52U) - 1;
  constexpr unsigned kUnstableBits = 10;  // These depend on the order of an fp64 sum
  constexpr double kUnderflowOnly = 0x1p-100;
  constexpr double kVisibleInFp64 = 4;  // Half a ULP would be lost in the runs' own rounding
  if (!tile.error) return;
  if (is_exact_step(node)) {
    tile.error = nullptr;
    return;
  }
  const bool may_be_held = is_one_rounding(node) || (is_plain_storage(node) && !node.any_scale);
  const int kept_bits = format_of(node.kind == Kind::stored ? node.dtype : DType::fp32).fraction_bits;
  const std::uint64_t lost_bits = kFraction >> static_cast<unsigned>(kept_bits);
  const double least_held = format_of(node.kind == Kind::stored ? node.dtype : DType::fp32).min_normal;
  const double scale = model.dtype == DType::fp64 && node.kind != Kind::stored ? kVisibleInFp64 : 1;
  const ErrorShares shares = shares_of(node);
  const double own = scale * shares.own;
  const double common =
      std::copysign(scale * shares.common,
                    hashed_uniform(seed, ~static_cast<std::uint64_t>(node.step ? node.step->number : 0)));
  Buffer moved = allocate_bytes(count * sizeof(double));
  const double* x = as_doubles(tile.value);
  const double* error = as_doubles(tile.error);
  double* out = as_writable_doubles(moved);
  for (Index i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<std::uint64_t>(x[i]);
    const bool is_held = x[i] == 0 ? may_be_held || error[i] < kUnderflowOnly
                                   : may_be_held && (bits & lost_bits) == 0 && std::abs(x[i]) >= least_held;
    const double share = own * hashed_uniform(seed, (bits & kFraction) >> kUnstableBits) + common;
    out[i] = is_held || !std::isfinite(x[i]) ? x[i] : x[i] + std::copysign(error[i], x[i]) * share;
  }
  tile = {std::move(moved), nullptr};
}

bool computes_new_digits(const Node& node) {
  if (node.kind == Kind::unary) return node.unary > Unary::trunc;
  if (node.kind == Kind::binary) return node.binary <= Binary::power;
  return node.kind == Kind::reduce || node.kind == Kind::scan || node.kind == Kind::contract;
}

}  // namespace

SoundRuns::SoundRuns(const Stages& stages, const NativeArithmetic& fp64, const ErrorModel& model,
                     ThreadPool& pool)
    : stages_(stages), fp64_(fp64), model_(model), pool_(pool), product_errors_(stages.count()) {
  Stages::Pieces at_jumps(stages.count());
  exact_ = stages.run(stages.needed(true), [&](int stage, const Box& box, const Stages::Pieces& pieces) {
    if (stages.jumps(stage)) {
      for (const int input : stages.inputs(stage)) at_jumps[input] = pieces[input];
    }
    return stages.compute(stage, box, with_errors(), pieces, pool);
  });
  for (int stage = 0; stage < stages.count(); ++stage) {
    if (at_jumps[stage].tile.value) exact_[stage] = at_jumps[stage];
  }
}

Stages::Pieces SoundRuns::step_by_step(const Stages::Boxes& boxes) const {
  const std::function round = [&](const Node& node, Tile& tile, Index count) {
    const bool stores = is_plain_storage(node) && model_.storage > 0;
    if (!stores && (!computes_new_digits(node) || is_exact_step(node))) return;
    Buffer rounded = allocate_bytes(count * sizeof(double));
    std::memcpy(rounded.get(), tile.value.get(), count * sizeof(double));
    fp64_.round(format_of(stores ? node.dtype : model_.dtype), rounded.get(), count);
    tile.value = std::move(rounded);
  };
  Setting setting = values_only();
  setting.perturb = &round;
  return stages_.run(boxes, setting, pool_);
}

/// No value goes beyond its worst case, nor more than `furthest` beyond where it was. Whole numbers stay,
/// since they are the results of earlier jumps.
Piece SoundRuns::exaggerated(int stage, const Piece& perturbed, double furthest) const {
  const Index count = perturbed.box.size();
  const Tile exact = part_of(exact_[stage], perturbed.box, sizeof(double));
  Piece result{perturbed.box, {allocate_bytes(count * sizeof(double)), nullptr}};
  for (Index i = 0; i < count; ++i) {
    const double x = as_doubles(exact.value)[i];
    const double moved = as_doubles(perturbed.tile.value)[i];
    const double distance = std::abs(moved - x);
    const double worst = exact.error ? as_doubles(exact.error)[i] : 0;
    const double wanted = std::fmin(kExaggeration * distance, worst > 0 ? worst : kUnlimited);
    const bool stays =
        !(distance > 0 && distance < kUnlimited) || (x == std::floor(x) && moved == std::floor(moved));
    as_writable_doubles(result.tile.value)[i] =
        stays ? moved : x + std::copysign(std::clamp(wanted, distance, distance + furthest), moved - x);
  }
  return result;
}

Stages::Pieces SoundRuns::random(std::uint64_t seed, const Stages::Boxes& boxes) {
  const std::function add_error = [&](const Node& node, Tile& tile, Index count) {
    add_random_error(node, tile, count, model_, seed);
  };
  Setting perturbed = with_errors();
  perturbed.perturb = &add_error;
  Stages::Pieces arguments;
  return stages_.run(boxes, [&](int stage, const Box& box, const Stages::Pieces& pieces) {
    const Node& last = stages_.last_step(stage);
    if (last.kind == Kind::contract) {
      Piece& known = product_errors_[stage];
      const bool is_known = known.tile.error && known.box.contains(box);
      Tile tile = stages_.compute(stage, box, is_known ? values_only() : with_errors(), pieces, pool_);
      if (!is_known) known = {box, {nullptr, tile.error}};
      tile.error = part_of(known, box, sizeof(double)).error;
      add_error(last, tile, box.size());
      return tile;
    }
    if (!stages_.jumps(stage)) return stages_.compute(stage, box, perturbed, pieces, pool_);
    arguments.resize(pieces.size());
    for (const int input : stages_.inputs(stage))
      arguments[input] = exaggerated(input, pieces[input], last.kind == Kind::unary ? 0.5 : kUnlimited);
    Tile tile = stages_.compute(stage, box, values_only(), arguments, pool_);
    for (const int input : stages_.inputs(stage)) arguments[input] = {};
    return tile;
  });
}

Tensor SoundRuns::exaggerated_result(std::uint64_t seed) {
  const int stage = stages_.stage_of(0);
  const Piece piece = random(seed, stages_.needed(true))[stage];
  return tensor_of(piece.tile.value ? exaggerated(stage, piece, kUnlimited).tile.value : nullptr,
                   stages_.last_step(stage).shape);
}

}  // namespace opcheck
