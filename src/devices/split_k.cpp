#include "devices/split_k.hpp"

#include <algorithm>
#include <set>

#include "devices/matrix_unit.hpp"
#include "devices/rounding.hpp"

namespace opcheck {
namespace {

constexpr Index kShortestPart = 32;
constexpr Index kMostParts = 256;
constexpr Index kShortestRunningPart = 64;
constexpr Index kMostRunningParts = 32;

/// All parts but the last have the same whole number of tiles, as in CUTLASS.
SplitParts equal_parts(Index terms, Index count, Index tile) {
  const Index length = divide_up(divide_up(terms, count), tile) * tile;
  SplitParts parts;
  for (Index first = 0; first < terms; first += length)
    parts.push_back({{first, std::min(first + length, terms)}});
  return parts;
}

/// The first parts have one tile more than the others.
SplitParts balanced_parts(Index terms, Index count, Index tile) {
  const Index tiles = divide_up(terms, tile);
  SplitParts parts;
  for (Index part = 0, first = 0; part < std::min(count, tiles); ++part) {
    const Index end = std::min(first + (tiles / count + (part < tiles % count ? 1 : 0)) * tile, terms);
    parts.push_back({{first, end}});
    first = end;
  }
  return parts;
}

/// The parts take the tiles in turn.
SplitParts interleaved_parts(Index terms, Index count, Index tile) {
  SplitParts parts(std::min(count, divide_up(terms, tile)));
  for (Index first = 0; first < terms; first += tile)
    parts[first / tile % count].push_back({first, std::min(first + tile, terms)});
  return parts;
}

}  // namespace

double Split::sum(std::span<const double> prefix_sums, double start, const Format& format) const {
  double total = start;
  for (const std::vector<TermRange>& part : parts) {
    double own = 0;
    for (const TermRange& range : part) own += prefix_sums[range.end] - prefix_sums[range.first];
    total += stored == Stored::running_sum ? own : rounded_to_nearest(own, format);
    if (stored != Stored::parts) total = rounded_to_nearest(total, format);
  }
  return stores_total ? rounded_to_nearest(total, format) : total;
}

void Split::multiply_add(const Product& product, const Format& format) const {
  const std::vector<double> columns = columns_of(product);
  std::vector<double> prefix_sums(product.terms + 1);
  for (Index i = 0; i < product.rows * product.columns; ++i) {
    const double* row = static_cast<const double*>(product.a) + i / product.columns * product.terms;
    const double* column = columns.data() + i % product.columns * product.terms;
    for (Index k = 0; k < product.terms; ++k) prefix_sums[k + 1] = prefix_sums[k] + row[k] * column[k];
    double& result = static_cast<double*>(product.result)[i];
    result = sum(prefix_sums, result, format);
  }
}

std::vector<SplitParts> usual_splits(Index terms) {
  // Beyond this, only counts that libraries favour are worth the time.
  constexpr Index kEveryCountUpTo = 32;
  constexpr Index kMostInterleavedTiles = 1024;
  std::vector<SplitParts> splits;
  std::set<SplitParts> seen;
  const auto add = [&](SplitParts parts) {
    if (parts.size() > 1 && seen.insert(parts).second) splits.push_back(std::move(parts));
  };
  for (Index count = 2; count <= std::min(terms / kShortestPart, kMostParts); ++count) {
    if (count > kEveryCountUpTo && count % 8 != 0) continue;
    for (const Index tile : {64, 32, 128, 16, 8, 1}) add(equal_parts(terms, count, tile));
    for (const Index tile : {64, 32, 128, 1}) add(balanced_parts(terms, count, tile));
    for (const Index tile : {64, 32, 128}) {
      if (terms / tile <= kMostInterleavedTiles) add(interleaved_parts(terms, count, tile));
    }
  }
  return splits;
}

bool may_store_running_sum(const SplitParts& parts, Index terms) {
  return std::ssize(parts) <= std::min(kMostRunningParts, divide_up(terms, kShortestRunningPart));
}

}  // namespace opcheck
