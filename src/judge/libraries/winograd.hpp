#pragma once

// Winograd's F(m×m, 3×3), with the matrices of Lavin and Gray (2016) that libraries use.

#include <array>
#include <vector>

#include "tensor/number_format.hpp"

namespace opcheck {

class Winograd {
 public:
  using Square = std::vector<double>;  ///< Row-major

  /// A transformed tile or filter, and what each of its elements would be if no term of it cancelled.
  struct Transformed {
    Square values;
    Square squares;
  };

  /// One of these for each channel.
  using Channels = std::vector<Transformed>;

  static constexpr std::array<int, 3> kOutputSides = {2, 4, 6};

  explicit Winograd(int output_side);

  [[nodiscard]] int output_side() const { return output_side_; }
  [[nodiscard]] int tile_side() const { return output_side_ + 2; }

  [[nodiscard]] Transformed of_tile(const Square& tile) const {
    return transformed(input_, tile, tile_side());
  }
  [[nodiscard]] Transformed of_filter(const Square& filter) const { return transformed(filter_, filter, 3); }

  /// The variance of one output of a tile, if each step has a relative error of variance 1.
  [[nodiscard]] double variance(const Channels& tiles, const Channels& filters, int row, int column) const;

  /// That output, where the transforms are stored in `format`, and perhaps the sums of their products too.
  [[nodiscard]] double output(const Channels& tiles, const Channels& filters, int row, int column,
                              const Format& format, bool stores_sums) const;

 private:
  using Matrix = std::vector<std::vector<double>>;

  static Transformed transformed(const Matrix& matrix, const Square& x, int side);

  int output_side_;
  Matrix input_;   ///< Bᵀ
  Matrix filter_;  ///< G
  Matrix output_;  ///< Aᵀ
};

}  // namespace opcheck
