// Products of fp8 or fp4 factors with scales for the tensor, for each row and column, or for blocks of terms.

#include <array>

#include "base/errors.hpp"
#include "ops/dequantize.hpp"
#include "ops/families.hpp"
#include "ops/grouped_products.hpp"
#include "tensor/packing.hpp"

namespace opcheck {
namespace {

/// PyTorch's ScalingType, in its order.
enum class Recipe : unsigned char { tensor, row, block_1x16, block_1x32, block_1x128, block_128x128 };

constexpr Index kWideBlock = 128;

bool is_microscaled(Recipe recipe) { return recipe == Recipe::block_1x16 || recipe == Recipe::block_1x32; }

Index terms_in_block(Recipe recipe) {
  return recipe == Recipe::block_1x16 ? 16 : recipe == Recipe::block_1x32 ? 32 : kWideBlock;
}

/// One level of a factor's scales. A line is a row of the left factor, or a column of the right one.
struct Scaling {
  TypedExpr scales;  ///< With blocks of 128 terms, [lines or blocks of lines, blocks of terms]
  Recipe recipe;
  bool is_swizzled = false;
};

using Scalings = std::vector<Scaling>;

Index swizzled_size(Index lines, Index blocks) {
  return divide_up(lines, 128) * 128 * divide_up(blocks, 4) * 4;
}

/// cuBLAS keeps tiles of 128 lines by 4 blocks, in which line 32·i + j has the place 4·j + i.
Tensor unswizzled(const Tensor& scales, Index lines, Index blocks) {
  const Index down = divide_up(lines, 128);
  const Index across = divide_up(blocks, 4);
  return scales.reshaped({down, across, 32, 4, 4})
      .permuted({0, 3, 2, 1, 4})
      .reshaped({128 * down, 4 * across})
      .sliced(0, 0, lines)
      .sliced(1, 0, blocks);
}

/// [lines, blocks of terms]
Tensor scales_of_blocks(const Scaling& scaling, Index lines, Index blocks) {
  if (scaling.scales.tensor() == nullptr) decline("the scales of blocks must be recorded, not computed");
  const Tensor& given = *scaling.scales.tensor();
  if (!is_float(given.dtype()))
    reject("scales cannot be {}. E8M0 scales have the dtype fp8_e8m0", name(given.dtype()));
  if (scaling.is_swizzled) return unswizzled(given, lines, blocks);
  if (is_microscaled(scaling.recipe)) {
    const bool is_by_column = lines != blocks && given.shape() == Shape{blocks, lines};
    return is_by_column ? given.transposed() : given.reshaped({lines, blocks});
  }
  if (given.rank() != 2)
    reject("the scales of blocks must be a matrix, not of shape {}", to_string(given.shape()));
  const Tensor used = given.sliced(1, 0, blocks);  // The blocks may be padded to a multiple of 4
  if (scaling.recipe == Recipe::block_1x128) return used.reshaped({lines, blocks});
  const Index bands = divide_up(lines, kWideBlock);
  return used.reshaped({bands, 1, blocks})
      .expanded({bands, kWideBlock, blocks})
      .reshaped({bands * kWideBlock, blocks})
      .sliced(0, 0, lines);
}

/// A factor as [terms, lines], with the scales of its blocks applied, and the scales that apply to whole
/// lines.
struct ScaledFactor {
  ScaledFactor(const TypedExpr& codes, const Scalings& scalings) : values(codes) {
    const Index terms = codes.extent(0);
    const Index lines = codes.extent(1);
    for (const Scaling& scaling : scalings) {
      if (scaling.recipe <= Recipe::row) {
        line_scales.push_back(scaling.scales.reshaped({scaling.recipe == Recipe::tensor ? 1 : lines}));
        continue;
      }
      if (values.tensor() == nullptr) decline("a factor with block scales must be recorded, not computed");
      const Index block = terms_in_block(scaling.recipe);
      values = dequantized({*values.tensor(),
                            scales_of_blocks(scaling, lines, divide_up(terms, block)).transposed(),
                            consecutive_groups(terms, block)});
    }
  }

  TypedExpr values;
  std::vector<TypedExpr> line_scales;
};

Expr scaled_product(const TypedExpr& a, const TypedExpr& b, const std::array<Scalings, 2>& scalings) {
  if (a.rank() != 2 || b.rank() != 2 || a.extent(1) != b.extent(0))
    reject("the shapes {} and {} cannot be multiplied", to_string(a.shape()), to_string(b.shape()));
  const ScaledFactor left(a.transposed(), scalings[0]);
  const ScaledFactor right(b, scalings[1]);
  const bool is_by_column = right.values.tensor() != nullptr && right.values.tensor()->strides()[0] == 1;
  Expr y = is_by_column
               ? contract(left.values.transposed(), right.values.transposed(), Layout::transposed, a.dtype())
               : contract(left.values.transposed(), right.values, Layout::plain, a.dtype());
  for (const TypedExpr& scale : left.line_scales) y = y * scale.unsqueezed(1);
  for (const TypedExpr& scale : right.line_scales) y = y * scale;
  return y;
}

constexpr std::array<const char*, 2> kSides = {"a", "b"};

/// Beside scales for blocks of 16 or 32, bytes are pairs of fp4 along the terms.
TypedExpr factor_of(const Arguments& a, int side, const Scalings& scalings) {
  const std::string name = side == 0 ? "input" : "mat2";
  TypedExpr given = a.expr(name);
  if (given.dtype() != DType::uint8 || !is_microscaled(scalings.at(0).recipe)) return given;
  return unpacked(a.tensor(name), DType::fp4_e2m1, side == 0 ? -1 : -2);
}

/// _scaled_mm_v2 names its recipes. It lists the scales of 128 by 128 blocks with the terms first.
Scalings named_scalings(const Arguments& a, int side) {
  const std::vector<Tensor> scales = a.tensor_list(fmt::format("scale_{}", kSides.at(side)));
  const Shape recipes = a.integers(fmt::format("recipe_{}", kSides.at(side)));
  const Shape swizzles = a.integers(fmt::format("swizzle_{}", kSides.at(side)));
  if (recipes.size() != scales.size()) reject("each scale needs one recipe");
  if (const Shape axes = a.integers("contraction_dim");
      !axes.empty() && axes != Shape{1, 0} && axes != Shape{-1, -2})
    decline("a contraction_dim of {} is not supported", to_string(axes));
  Scalings scalings;
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const Index swizzle = i < swizzles.size() ? swizzles[i] : 0;
    if (recipes[i] < 0 || recipes[i] > static_cast<Index>(Recipe::block_128x128) || swizzle < 0 ||
        swizzle > 1)
      decline("the recipe {} with the swizzle {} is not supported", recipes[i], swizzle);
    const auto recipe = static_cast<Recipe>(recipes[i]);
    scalings.push_back({recipe == Recipe::block_128x128 ? scales[i].transposed() : scales[i], recipe,
                        swizzle == 1 && is_microscaled(recipe)});
  }
  return scalings;
}

std::optional<Recipe> recipe_by_dtype(DType scales) {
  if (!is_quantized_float(scales)) return std::nullopt;
  return is_scale_float(scales) ? Recipe::block_1x32 : Recipe::block_1x16;
}

/// The number of scales for blocks of 16 or 32 in one of _scaled_mm's factors: as they are, and swizzled.
std::pair<Index, Index> microscale_counts(const Arguments& a, int side, Recipe recipe) {
  const TypedExpr factor = a.expr(side == 0 ? "input" : "mat2");
  const Index lines = factor.extent(side - 2);
  const Index terms = factor.extent(-1 - side) * (factor.dtype() == DType::uint8 ? 2 : 1);
  const Index blocks = divide_up(terms, terms_in_block(recipe));
  return {lines * blocks, swizzled_size(lines, blocks)};
}

/// _scaled_mm infers its recipe from the dtype and the shape of the scales.
Scalings inferred_scalings(const Arguments& a, int side) {
  const TypedExpr given = a.expr(fmt::format("scale_{}", kSides.at(side)));
  if (const std::optional<Recipe> recipe = recipe_by_dtype(given.dtype())) {
    const bool is_padded = given.size() != microscale_counts(a, side, *recipe).first;
    return {{given, *recipe, is_padded || a.flag("swizzled")}};
  }
  if (given.size() == 1) return {{given, Recipe::tensor}};
  const TypedExpr factor = a.expr(side == 0 ? "input" : "mat2");
  const Index lines = factor.extent(side - 2);
  const Index blocks = divide_up(factor.extent(-1 - side), kWideBlock);
  const TypedExpr by_line = side == 1 && given.rank() == 2 ? given.transposed() : given;
  if (by_line.shape() == Shape{lines, blocks} && blocks > 1) return {{by_line, Recipe::block_1x128}};
  if (by_line.shape() == Shape{divide_up(lines, kWideBlock), blocks})
    return {{by_line, Recipe::block_128x128}};
  if (given.size() != lines) {
    reject(
        "scales of shape {} fit neither the rows or columns of a factor of shape {}, nor its blocks of 128",
        to_string(given.shape()), to_string(factor.shape()));
  }
  return {{given, Recipe::row}};
}

/// CUDA swizzles the scales of blocks, and ROCm does not. Their number tells, unless no padding was needed.
std::vector<Guess> swizzle_guess(const Arguments& a, bool) {
  const auto scales = a.tensors.find("scale_a");
  if (scales == a.tensors.end() || !recipe_by_dtype(scales->second.dtype())) return {};
  for (const int side : {0, 1}) {
    const auto [plain, swizzled] = microscale_counts(a, side, *recipe_by_dtype(scales->second.dtype()));
    const Index given = a.expr(fmt::format("scale_{}", kSides.at(side))).size();
    if (plain != swizzled) return {{"swizzled", {given == swizzled}}};
  }
  return {{"swizzled", {true, false}}};
}

Expr with_scalings(const Arguments& a, Scalings (*scalings_of)(const Arguments&, int)) {
  if (a.has("scale_result")) decline("PyTorch's versions disagree on what scale_result does");
  const std::array<Scalings, 2> scalings = {scalings_of(a, 0), scalings_of(a, 1)};
  const Expr y = scaled_product(factor_of(a, 0, scalings[0]), factor_of(a, 1, scalings[1]), scalings);
  return a.has("bias") ? stored(y, a.dtype) + a.expr("bias") : y;
}

/// A grouped product has each group's scales after those of the one before, each padded on its own.
class GroupScalings {
 public:
  GroupScalings(Scalings whole, bool is_stacked)
      : whole_(std::move(whole)), used_(whole_.size()), is_stacked_(is_stacked) {}

  Scalings next(Index number, Index lines, Index terms) {
    Scalings own = whole_;
    for (std::size_t i = 0; i < own.size(); ++i) {
      Scaling& scaling = own[i];
      if (scaling.recipe >= Recipe::block_1x128)
        decline("grouped products with blocks of 128 are not supported");
      if (scaling.recipe == Recipe::tensor && scaling.scales.size() == 1) continue;
      const Index blocks = divide_up(terms, terms_in_block(scaling.recipe));
      if (is_microscaled(scaling.recipe) && !scaling.is_swizzled)
        decline("grouped products with block scales that are not swizzled are not supported");
      const Index count = scaling.is_swizzled             ? swizzled_size(lines, blocks)
                          : scaling.recipe == Recipe::row ? lines
                                                          : 1;
      const Index first = is_stacked_ || scaling.recipe == Recipe::tensor ? number * count : used_[i];
      whole_[i].scales = scaling.scales.reshaped({scaling.scales.size()});
      scaling.scales = whole_[i].scales.sliced(0, first, count);
      used_[i] += count;
    }
    return own;
  }

 private:
  Scalings whole_;
  Shape used_;
  bool is_stacked_;
};

Scalings inferred_group_scalings(const Arguments& a, int side) {
  const TypedExpr given = a.expr(fmt::format("scale_{}", kSides.at(side)));
  const std::optional<Recipe> recipe = recipe_by_dtype(given.dtype());
  return {{given, recipe.value_or(Recipe::row), recipe.has_value()}};
}

Expr grouped_with_scalings(const Arguments& a, Scalings (*scalings_of)(const Arguments&, int)) {
  if (a.has("bias") || a.has("scale_result"))
    decline("PyTorch defines no bias or scale_result for this product");
  const std::array<Scalings, 2> scalings = {scalings_of(a, 0), scalings_of(a, 1)};
  const TypedExpr x = factor_of(a, 0, scalings[0]);
  const TypedExpr w = factor_of(a, 1, scalings[1]);
  if (x.dtype() == DType::fp4_e2m1 && x.rank() == 2 && w.rank() == 2)
    decline("fp4 in groups of terms is not supported");
  GroupScalings left(scalings[0], x.rank() == 3);
  GroupScalings right(scalings[1], w.rank() == 3);
  const Shape ends = a.has("offs") ? integers_of(a.tensor("offs")) : Shape();
  return grouped_product(x, w, ends, claimed_output(a, 0), [&](const GroupFactors& group) {
    const Index terms = group.a.extent(1);
    return scaled_product(group.a, group.b,
                          {left.next(group.number, group.a.extent(0), terms),
                           right.next(group.number, group.b.extent(1), terms)});
  });
}

}  // namespace

std::vector<Operator> scaled_product_operators() {
  const std::string inferred = "Tensor input, Tensor mat2, Tensor scale_a, Tensor scale_b, ";
  const std::string named =
      "Tensor input, Tensor mat2, Tensor[] scale_a, recipe_a, swizzle_a=None, Tensor[] scale_b, recipe_b, "
      "swizzle_b=None, ";
  const std::string inferred_end =
      "Tensor bias=None, Tensor scale_result=None, dtype=None, use_fast_accum=False";
  const std::string named_end = "Tensor bias=None, dtype=None, contraction_dim=None, use_fast_accum=False";
  const std::string offs = "Tensor offs=None, ";
  const auto scaled = [](std::string name, const std::string& signature, auto formula, auto scalings) {
    return Operator{std::move(name), signature.c_str(),
                    [=](const Arguments& a) { return formula(a, scalings); }, Yields::like_input};
  };
  Operator scaled_mm =
      scaled("scaled_mm", inferred + inferred_end + ", swizzled=None", with_scalings, inferred_scalings);
  scaled_mm.guesses = swizzle_guess;
  return {
      scaled_mm.with(Trait::matmul),
      scaled("scaled_mm_v2", named + named_end, with_scalings, named_scalings).with(Trait::matmul),
      scaled("scaled_grouped_mm", inferred + offs + inferred_end, grouped_with_scalings,
             inferred_group_scalings)
          .reading_outputs(),
      scaled("scaled_grouped_mm_v2", named + offs + named_end, grouped_with_scalings, named_scalings)
          .reading_outputs(),
  };
}

}  // namespace opcheck
