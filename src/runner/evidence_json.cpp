#include "runner/evidence_json.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"
#include "runner/result_json.hpp"

namespace opcheck {
namespace {

OrderedJson rounded(double value, int digits) {
  return json_number(parse_real(fmt::format("{:.{}g}", value, digits)).value_or(value));
}

double coordinate(const Json& point, std::size_t i) {
  const std::optional<double> value = number_of(point.at(i));
  if (!value) reject("a point of its evidence is not three numbers");
  return *value;
}

}  // namespace

OrderedJson evidence_json(const std::optional<Evidence>& evidence) {
  if (!evidence) return nullptr;
  OrderedJson points = OrderedJson::array();
  for (const Evidence::Point& p : evidence->points)
    points.push_back(OrderedJson::array({rounded(p.x, 6), rounded(p.error, 4), rounded(p.allowed, 4)}));
  return {{"against", or_null(evidence->against)},
          {"points", points},
          {"ulps", evidence->ulps},
          {"map_columns", evidence->map_columns},
          {"map", evidence->map}};
}

std::optional<Evidence> evidence_from_json(const Json& json) {
  if (json.is_null()) return std::nullopt;
  Evidence evidence;
  if (!json.at("against").is_null()) json.at("against").get_to(evidence.against);
  for (const Json& point : json.at("points"))
    evidence.points.push_back({coordinate(point, 0), coordinate(point, 1), coordinate(point, 2)});
  json.at("ulps").get_to(evidence.ulps);
  json.at("map_columns").get_to(evidence.map_columns);
  json.at("map").get_to(evidence.map);
  if (evidence.map_columns < 1 || std::ssize(evidence.map) % evidence.map_columns != 0)
    reject("the map of its evidence is not made of whole rows");
  return evidence;
}

}  // namespace opcheck
