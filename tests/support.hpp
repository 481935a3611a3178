#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "../fuzz/temporary_folder.hpp"
#include "opcheck/opcheck.hpp"
#include "tensor/tensor.hpp"

namespace opcheck::test {

namespace fs = std::filesystem;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

fs::path source_path(const std::string& relative);

/// A folder that is removed at the end of the test.
class Scratch : public TemporaryFolder {
 public:
  fs::path write(const std::string& name, const std::string& bytes) const;  // NOLINT(modernize-use-nodiscard)
  void save(const std::string& name, const Tensor& tensor) const;

  /// Copies the demo dump here, and returns the folder of its dump.json.
  [[nodiscard]] fs::path copy_demo() const;
};

std::string read_file(const fs::path& path);

/// Runs a line in the shell. -1 if that did not exit.
int exit_status_of(const std::string& line);

/// Normally distributed values.
Tensor random_tensor(DType dtype, const Shape& shape, unsigned seed, double scale = 1, double mean = 0);

/// function(x) for each element, rounded to `dtype`.
Tensor mapped(const Tensor& x, DType dtype, const std::function<double(double)>& function);

/// The same tensor with one element changed.
Tensor with_element(const Tensor& tensor, Index position, double value);

/// Checks one call through a plain folder. Without an output, it is replayed.
Result check_case(const std::string& op, const std::vector<Tensor>& inputs,
                  const std::optional<Tensor>& output, Options options = {});

Options with_attributes(std::vector<std::string> attributes);
Options with_input(const fs::path& input);

/// The message of the Error that `work` throws, or "no error".
std::string error_of(const std::function<void()>& work);

::testing::AssertionResult contains(const std::string& text, const std::string& part);
::testing::AssertionResult has_verdict(const Result& result, Verdict verdict);

}  // namespace opcheck::test
