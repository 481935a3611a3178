#pragma once

// --file-dtype: the dtypes that the user states for plain tensor files.

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "dumps/call.hpp"
#include "tensor/tensor_file.hpp"

namespace opcheck {

/// A tensor in a file that no index describes.
struct PlainTensor {
  std::string file;
  std::vector<std::string> names;  ///< Its name in the file and the argument that it stands for, if any
  std::function<NamedTensor()> read;
  bool is_index_or_mask = false;
};

/// Copies share their record of which statements were used.
class FileDtypes {
 public:
  FileDtypes() = default;

  /// Each is "[NAME=]DTYPE" or "NAME=DTYPE:SHAPE", or a list of those between commas.
  explicit FileDtypes(const std::vector<std::string>& options);

  /// A source for each of the tensors of one call, which loads it in its stated dtype.
  [[nodiscard]] std::vector<TensorSource> sources(const std::vector<PlainTensor>& tensors) const;

  /// Whether a shape is stated for this file, which is then read as bare elements.
  [[nodiscard]] bool gives_shape_of(const std::filesystem::path& file) const;

  /// For a call that cannot be read: any statement may have been meant for it.
  void count_all_as_used() const;

  /// An Error if a statement applied to no tensor so far. `inputs` names what was read.
  void require_all_used(const std::string& inputs) const;

 private:
  struct Statement {
    std::string text;
    std::string pattern;  ///< Empty for a dtype without a name
    DType dtype;
    bool is_packed = false;           ///< Several elements share each byte or word, along the last axis
    std::optional<Shape> shape = {};  ///< For a file without a header
    std::shared_ptr<std::atomic<bool>> used = std::make_shared<std::atomic<bool>>(false);
  };

  /// Fills in the `statements` for the tensors that no name has settled.
  void apply_unnamed(const std::vector<PlainTensor>& tensors,
                     std::vector<const Statement*>& statements) const;

  std::vector<Statement> named_;
  std::vector<Statement> unnamed_;  ///< At most one of each width, the widest first
};

/// Whether a tensor argument of `op`, or its "output_N", holds positions, counts or a mask.
bool is_index_or_mask(const Operator& op, const std::string& argument);

}  // namespace opcheck
