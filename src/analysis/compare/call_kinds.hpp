#pragma once

// What a kind of call does to a difference in its inputs.

#include "dumps/trace.hpp"

namespace opcheck::compare {

/// Its result is a plain sum or difference of input elements, which may cancel.
bool adds_elements(const Call& call);

/// Its floating-point result jumps where an input crosses an edge: sign, floor, or the gradient of ReLU.
bool is_step_function(const Call& call);

/// It divides an optimizer's moments, which makes the first updates the signs of the gradients.
bool normalises_update(const Call& call);

/// It lists elements in order, so that one swap among close values moves many indices.
bool orders_elements(const Call& call);

bool is_periodic(const Call& call);

}  // namespace opcheck::compare
