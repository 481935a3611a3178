#include "ops/atb/families.hpp"

namespace opcheck {
namespace {

/// ATB merges axes freely, and keeps or drops those of extent 1, so only the order of the elements counts.
Formula in_recorded_shapes(Formula formula) {
  return [formula = std::move(formula)](const Arguments& a) {
    Outputs outputs = formula(a);
    for (std::size_t i = 0; i < std::min(outputs.size(), a.outputs.size()); ++i) {
      if (a.outputs[i].size() == element_count(outputs[i].shape)) outputs[i].shape = a.outputs[i].shape();
    }
    return outputs;
  };
}

}  // namespace

std::vector<Operator> atb_operators() {
  std::vector<Operator> operators;
  for (const auto family : {atb::elementwise_family, atb::product_family, atb::normalization_family,
                            atb::attention_family, atb::movement_family, atb::indexing_family}) {
    for (Operator& op : family()) {
      op.formula = in_recorded_shapes(std::move(op.formula));
      operators.push_back(std::move(op));
    }
  }
  return operators;
}

}  // namespace opcheck
