#include "judge/sampling/rare_places.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "judge/sampling/choice.hpp"

namespace opcheck {
namespace {

// Each place adds a position to every axis of the sample.
constexpr Index kPlacesOfAStep = 5;
constexpr std::size_t kMostPlaces = 12;

/// The constant that a step only repeats, if there is one.
std::optional<Tensor> repeated_constant(const Node& node) {
  const Node* source = &node;
  while (source->kind == Node::Kind::broadcast || source->kind == Node::Kind::exact)
    source = source->inputs[0].get();
  if (source->kind != Node::Kind::constant || !source->offsets.empty()) return std::nullopt;
  return source->tensor->expanded(node.shape);
}

Index flat_position(const Shape& index, const Shape& shape) {
  return std::inner_product(index.begin(), index.end(), row_major_strides(shape).begin(), Index{0});
}

class RarePlaces {
 public:
  explicit RarePlaces(std::uint64_t seed) : seed_(seed) {}

  const std::vector<Shape>& of(const Node& node) {
    if (const auto known = places_.find(&node); known != places_.end()) return known->second;
    std::vector<Shape> found;
    if (element_count(node.shape) > 0) found = find(node);
    return places_[&node] = std::move(found);
  }

 private:
  std::vector<Shape> find(const Node& node) {
    if (node.kind == Node::Kind::combine) return filled_lists(node);
    if (node.kind == Node::Kind::contract) return {};
    std::vector<Shape> found;
    if (node.kind == Node::Kind::binary && node.binary == Binary::equal) found = matching_labels(node);
    for (const auto& input : node.inputs) {
      for (const Shape& place : of(*input)) {
        if (found.size() == kMostPlaces) return found;
        Shape own = followed(node, input->shape, place);
        if (std::ranges::count(found, own) == 0) found.push_back(std::move(own));
      }
    }
    return found;
  }

  /// An element of the step that depends on this one of an input.
  [[nodiscard]] Shape followed(const Node& node, const Shape& from, const Shape& place) const {
    const Index flat = flat_position(place, from);
    if (node.kind == Node::Kind::reshape) return unravel(flat, node.shape);
    Shape own = anywhere(node.shape, flat);
    const int added = rank_of(node.shape) - rank_of(from);
    for (int axis = std::max(added, 0); axis < rank_of(node.shape); ++axis) {
      const int source = node.kind == Node::Kind::permute ? node.axes[axis] : axis - added;
      if (from[source] == node.shape[axis]) own[axis] = place[source];
    }
    return own;
  }

  /// Where most lists are empty: the first, the last and the longest of the others, and some more.
  [[nodiscard]] std::vector<Shape> filled_lists(const Node& node) const {
    const Segments& lists = *node.segments;
    const auto length = [&](Index list) { return lists.starts[list + 1] - lists.starts[list]; };
    Shape filled;
    for (Index list = 0; list < lists.count(); ++list) {
      if (length(list) > 0) filled.push_back(list);
      if (2 * std::ssize(filled) > lists.count()) return {};
    }
    if (filled.empty()) return {};
    Shape chosen{filled.front(), filled.back(), std::ranges::max(filled, {}, length)};
    for (Index i = 0; i < kPlacesOfAStep; ++i)
      chosen.push_back(filled[random_below(std::ssize(filled), seed_, i)]);
    std::vector<Shape> found;
    for (const Index list : chosen) found.emplace_back(anywhere(node.shape, list))[node.axes[0]] = list;
    return found;
  }

  /// Where labels are compared with the positions along an axis, as a loss does with its classes.
  [[nodiscard]] std::vector<Shape> matching_labels(const Node& node) const {
    constexpr Index kMostTries = 256;  // Most labels may be ignored ones
    const std::optional<Tensor> labels = repeated_constant(*node.inputs[0]);
    const std::optional<Tensor> classes = repeated_constant(*node.inputs[1]);
    std::vector<Shape> found;
    for (int axis = 0; labels && classes && axis < rank_of(node.shape); ++axis) {
      if (labels->strides()[axis] != 0 || classes->strides()[axis] == 0) continue;
      for (Index i = 0; i < kMostTries && std::ssize(found) < kPlacesOfAStep; ++i) {
        Shape place = anywhere(node.shape, i);
        const long double label = labels->at(flat_position(place, node.shape));
        if (!(label >= 0 && label < static_cast<long double>(node.shape[axis]))) continue;
        place[axis] = static_cast<Index>(label);
        if (classes->at(flat_position(place, node.shape)) == label) found.push_back(std::move(place));
      }
    }
    return found;
  }

  [[nodiscard]] Shape anywhere(const Shape& shape, Index key) const {
    return unravel(random_below(element_count(shape), ~seed_, key), shape);
  }

  std::uint64_t seed_;
  std::unordered_map<const Node*, std::vector<Shape>> places_;
};

}  // namespace

std::vector<Shape> rare_places(const Expr& formula, std::uint64_t seed) {
  return RarePlaces(seed).of(*formula.node());
}

}  // namespace opcheck
