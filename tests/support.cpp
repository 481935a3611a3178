#include "support.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace opcheck::test {
namespace {

std::string npy_code(DType dtype) {
  if (dtype == DType::bf16 || dtype == DType::fp8_e4m3) return fmt::format("V{}", size_of(dtype));
  const char kind = is_float(dtype)              ? 'f'
                    : dtype == DType::boolean    ? 'b'
                    : format_of(dtype).is_signed ? 'i'
                                                 : 'u';
  return fmt::format("{}{}", kind, size_of(dtype));
}

}  // namespace

fs::path source_path(const std::string& relative) { return fs::path(OPCHECK_SOURCE_DIR) / relative; }

fs::path Scratch::write(const std::string& name, const std::string& bytes) const {
  fs::create_directories((path() / name).parent_path());
  std::ofstream(path() / name, std::ios::binary) << bytes;
  return path() / name;
}

/// Unlike npy_bytes, this keeps bf16 and fp8 as raw bytes, as ml_dtypes saves them.
void Scratch::save(const std::string& name, const Tensor& tensor) const {
  std::string extents;
  for (const Index extent : tensor.shape()) extents += fmt::format("{}, ", extent);
  constexpr char kHeaderLength = 118;
  const std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}",
                                         npy_code(tensor.dtype()), extents);
  const Tensor dense = tensor.contiguous();
  write(name,
        std::string("\x93NUMPY\x01") + '\0' + kHeaderLength + '\0' +
            fmt::format("{:<{}}\n", header, kHeaderLength - 1) +
            std::string(reinterpret_cast<const char*>(dense.data()), dense.size() * size_of(dense.dtype())));
}

fs::path Scratch::copy_demo() const {
  fs::copy(source_path("cases/demo"), path(), fs::copy_options::recursive);
  return path() / "step0" / "rank0";
}

int exit_status_of(const std::string& line) {
  const int status = std::system(line.c_str());  // NOLINT(concurrency-mt-unsafe, bugprone-command-processor)
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

std::string read_file(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

Tensor random_tensor(DType dtype, const Shape& shape, unsigned seed, double scale, double mean) {
  std::mt19937 generator(seed);
  std::normal_distribution<double> normal(mean, scale);
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = normal(generator);
  return Tensor::of(dtype, shape, values);
}

Tensor mapped(const Tensor& x, DType dtype, const std::function<double(double)>& function) {
  std::vector<double> values = x.values();
  for (double& value : values) value = function(value);
  return Tensor::of(dtype, x.shape(), values);
}

Tensor with_element(const Tensor& tensor, Index position, double value) {
  std::vector<double> values = tensor.values();
  values.at(position) = value;
  return Tensor::of(tensor.dtype(), tensor.shape(), values);
}

Result check_case(const std::string& op, const std::vector<Tensor>& inputs,
                  const std::optional<Tensor>& output, Options options) {
  const Scratch scratch;
  for (std::size_t i = 0; i < inputs.size(); ++i) scratch.save(fmt::format("input_{}.npy", i), inputs[i]);
  if (output) scratch.save("output_0.npy", *output);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype() == DType::fp8_e4m3) options.file_dtypes.push_back(fmt::format("input_{}=e4m3", i));
  }
  if (output && output->dtype() == DType::fp8_e4m3) options.file_dtypes.emplace_back("output_0=e4m3");
  options.input = scratch.path();
  options.ops = {op};
  return check(options).results.at(0);
}

Options with_attributes(std::vector<std::string> attributes) {
  Options options;
  options.attributes = std::move(attributes);
  return options;
}

Options with_input(const fs::path& input) {
  Options options;
  options.input = input;
  return options;
}

std::string error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

::testing::AssertionResult contains(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << '"' << part << "\" is not in \"" << text << '"';
}

::testing::AssertionResult has_verdict(const Result& result, Verdict verdict) {
  if (result.verdict == verdict) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << result.id << " is " << to_string(result.verdict) << ": " << result.message;
}

}  // namespace opcheck::test
