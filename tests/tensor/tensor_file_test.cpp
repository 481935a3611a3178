#include "tensor/tensor_file.hpp"

#include "base/errors.hpp"
#include "support.hpp"

namespace opcheck::test {
namespace {

fs::path fixture(const std::string& name) { return source_path("tests/fixtures/tensors") / name; }

void expect_the_matrix(const Tensor& tensor) {
  EXPECT_EQ(tensor.shape(), (Shape{2, 3}));
  // 5 needs three bits of significand, which e5m2 just has.
  EXPECT_EQ(tensor.values(), (std::vector<double>{0, 1, 2, 3, 4, 5}));
}

TEST(TensorFile, ReadsEveryDtype) {
  for (const char* file : {"every-dtype.pt", "every-dtype.safetensors"}) {
    const NamedTensors tensors = read_tensors(fixture(file));
    EXPECT_EQ(tensors.size(), 11U);
    for (const NamedTensor& each : tensors) {
      EXPECT_EQ(each.tensor.dtype(), parse_dtype(each.name)) << each.name;
      expect_the_matrix(each.tensor);
    }
  }
}

TEST(TensorFile, ReadsEveryLayout) {
  for (const char* file :
       {"strided.pt", "parameter.pt", "protocol-4.pt", "deflated.pt", "fortran.npy", "big-endian.npy"}) {
    SCOPED_TRACE(file);
    expect_the_matrix(read_tensor(fixture(file)));
  }
}

TEST(TensorFile, ReadsWhatADeviceSaved) {
  EXPECT_TRUE(contains(read_file(fixture("cuda.pt")), "cuda:0"));
  for (const char* file :
       {"cuda.pt", "npu-flag.pt", "npu-number.pt", "npu-format.pt", "npu-through-cpu.pt"}) {
    SCOPED_TRACE(file);
    expect_the_matrix(read_tensor(fixture(file)));
  }
}

TEST(TensorFile, NeverRunsAPickle) {
  EXPECT_TRUE(contains(error_of([] { read_tensor(fixture("refused-code.pt")); }), "never runs code"));
  EXPECT_FALSE(fs::exists("pickle-was-executed"));
  EXPECT_TRUE(contains(error_of([] { read_tensor(fixture("refused-legacy.pt")); }), "bare pickle"));
  EXPECT_TRUE(contains(error_of([] { read_tensor(fixture("refused-objects.npy")); }), "dtype 'O'"));
}

TEST(TensorFile, EveryTruncationIsAnErrorThatNamesTheFile) {
  const Scratch scratch;
  for (const char* file : {"strided.pt", "fortran.npy", "every-dtype.safetensors"}) {
    const std::string bytes = read_file(fixture(file));
    // A ZIP from PyTorch ends in two end records, and reads whole without the second, of 22 bytes.
    for (std::size_t size = 0; size + (bytes.starts_with("PK") ? 22 : 0) < bytes.size(); size += 3) {
      const fs::path cut = scratch.write(file, bytes.substr(0, size));
      ASSERT_TRUE(contains(error_of([&] { read_tensors(cut); }), cut.string())) << size;
    }
  }
}

TEST(TensorFile, ADamagedArchiveIsRefusedOrReadsTheSame) {
  const Scratch scratch;
  const std::string bytes = read_file(fixture("strided.pt"));
  int refused = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string damaged = bytes;
    damaged[at] = static_cast<char>(damaged[at] ^ 0x41);
    try {
      expect_the_matrix(read_tensor(scratch.write("damaged.pt", damaged)));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 7 * 5 * 4);
}

}  // namespace
}  // namespace opcheck::test
