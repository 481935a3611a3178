#pragma once

// The ways in which a device may have computed an output's products.

#include "devices/budgets.hpp"
#include "devices/profile.hpp"
#include "judge/diagnosis/sample.hpp"

namespace opcheck {

/// A mode of a device, or what its matrix unit does in every mode.
struct ModeCandidate {
  /// What shows that a permitted candidate made the errors, once they all are within its budget.
  enum class Proof : unsigned char {
    budget,  ///< Nothing more: the budget is that of a sound kernel, around the candidate's own values
    size,    ///< A model gives the same values; or else errors of the same size, and no other cause fits
    values,  ///< A model gives the same values. The same size earns only a warning
  };

  std::string name;      ///< Such as "TF32"
  std::string claim;     ///< What the kernel does
  std::string cause;     ///< Where it is not permitted
  std::string turn_off;  ///< Empty if nothing does
  ModeState state;
  Proof proof = Proof::size;
  bool is_standard = true;  ///< A library may use it by default, so that it need not be a fault

  std::vector<Model> models = {};

  /// Errors may be this many times a model's. That leaves room for another order, but not for one bit fewer.
  double latitude = 1.3;

  /// A formula of the output, with the budget that goes with the candidate.
  std::function<Expr(const Expr&)> budget = nullptr;
  double tensor_core_u = 0;  ///< The least value of that threshold
  std::string key = {};      ///< The same for the candidates of a call's outputs that have the same budget

  [[nodiscard]] bool is_permitted() const { return state.permission == Permission::permitted; }
};

/// Those that are permitted come first. The sample chooses among the many ways to split a sum.
std::vector<ModeCandidate> mode_candidates(const FaultyOutput& faulty, Sample& sample);

}  // namespace opcheck
