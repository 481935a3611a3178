#pragma once

#include <string_view>

#include "base/name_table.hpp"
#include "dumps/native/record.hpp"

namespace opcheck::native {

/// The `gradient` records of an index. They come long after their calls, so they are found first.
class GradientRecords {
 public:
  /// `text` must outlive it.
  explicit GradientRecords(std::string_view text);

  /// Gives a call the gradients of the outputs in its record.
  void add_to(Call& call, const Json& record, const TensorReader& read_tensor) const;

 private:
  memory::NameTable<std::string_view> lines_;  ///< By the output's number and the call's id
};

}  // namespace opcheck::native
