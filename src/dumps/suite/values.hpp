#pragma once

#include <cstdint>
#include <vector>

#include "tensor/tensor.hpp"

namespace opcheck::suite {

/// How an input's values are drawn. docs/suites.md explains each member.
struct Distribution {
  enum class Kind : unsigned char { normal, uniform, log_uniform, integers, permutation, list };

  /// A factor that depends on the dtype.
  enum class Unit : unsigned char { largest, smallest_normal, log_largest, one };

  Kind kind = Kind::normal;
  double mean = 0;
  double deviation = 1;
  double low = 0;
  double high = 1;
  std::vector<double> listed;
  bool either_sign = false;
  double scale = 1;
  Unit unit = Unit::one;
  double outlier_share = 0;
  double outlier_scale = 100;
  std::vector<double> planted;
  double planted_share = 0;
};

enum class Arrangement : unsigned char { dense, transposed, channels_last, sliced, padded, broadcast };

/// Whether a tensor of that rank lies otherwise in memory than a dense one.
bool differs_from_dense(Arrangement arrangement, int rank);

struct Recipe {
  DType dtype;
  Shape shape;
  Distribution distribution;
  Arrangement arrangement;
  std::uint64_t seed;
};

/// Takes only integer and correctly rounded arithmetic, so a recipe gives the same bits on every machine.
/// Baselines rest on those bits: they may change only with the version of the format.
Tensor make_tensor(const Recipe& recipe);

}  // namespace opcheck::suite
