// Shows the findings of docs/findings.md in oneDNN and Eigen, without opcheck. Exact values are libm's in
// double.

#include <Eigen/Core>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <dnnl.hpp>
#include <vector>

namespace {

using Algorithm = dnnl::algorithm;
using Type = dnnl::memory::data_type;

constexpr int kCount = 64;

void show(const char* what, double got, double exact) {
  std::printf("%-52s got %-14.8g exact %.8g\n", what, got, exact);
}

const dnnl::engine& cpu() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

dnnl::memory line_of(Type type, void* data) {
  return {{{kCount}, type, dnnl::memory::format_tag::a}, cpu(), data};
}

/// The function at `value`, or its gradient for an incoming one of `incoming`.
float eltwise(Algorithm kind, float value, float alpha = 0, float beta = 0, float incoming = 0) {
  std::vector<float> x(kCount, value);
  std::vector<float> y(kCount, incoming);
  const dnnl::memory input = line_of(Type::f32, x.data());
  const dnnl::memory output = line_of(Type::f32, y.data());
  const dnnl::memory::desc line = input.get_desc();
  const auto training = dnnl::prop_kind::forward_training;
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::eltwise_forward::primitive_desc forward(cpu(), training, kind, line, line, alpha, beta);
  const dnnl::eltwise_backward::primitive_desc backward(cpu(), kind, line, line, line, alpha, beta, forward);
#else
  const dnnl::eltwise_forward::primitive_desc forward({training, kind, line, alpha, beta}, cpu());
  const dnnl::eltwise_backward::primitive_desc backward({kind, line, line, alpha, beta}, cpu(), forward);
#endif
  dnnl::stream stream(cpu());
  if (incoming == 0) {
    dnnl::eltwise_forward(forward).execute(stream, {{DNNL_ARG_SRC, input}, {DNNL_ARG_DST, output}});
  } else {
    dnnl::eltwise_backward(backward).execute(
        stream, {{DNNL_ARG_SRC, input}, {DNNL_ARG_DIFF_DST, output}, {DNNL_ARG_DIFF_SRC, output}});
  }
  stream.wait();
  return y[0];
}

template <class Bits>
Bits converted(float value, Type type) {
  std::vector<float> x(kCount, value);
  std::vector<Bits> y(kCount);
  dnnl::memory from = line_of(Type::f32, x.data());
  dnnl::memory to = line_of(type, y.data());
  dnnl::stream stream(cpu());
  dnnl::reorder(from, to).execute(stream, from, to);
  stream.wait();
  return y[0];
}

void onednn() {
  std::printf("oneDNN %d.%d.%d\n", dnnl_version()->major, dnnl_version()->minor, dnnl_version()->patch);
  show("log of 1.2641683", eltwise(Algorithm::eltwise_log, 1.2641683F), std::log(double{1.2641683F}));
  show("softplus of -16", eltwise(Algorithm::eltwise_soft_relu, -16, 1), std::log1p(std::exp(-16)));
  show("mish of -20", eltwise(Algorithm::eltwise_mish, -20), -20 * std::tanh(std::log1p(std::exp(-20))));
  show("exp of -87.1", eltwise(Algorithm::eltwise_exp, -87.1F), std::exp(double{-87.1F}));
  show("exp of NaN", eltwise(Algorithm::eltwise_exp, NAN), NAN);
  show("relu of NaN", eltwise(Algorithm::eltwise_relu, NAN), NAN);
  show("silu of -inf", eltwise(Algorithm::eltwise_swish, -INFINITY, 1), 0);
  show("the gradient of x^2 at 1e20", eltwise(Algorithm::eltwise_pow, 1e20F, 1, 2, 1), 2e20);
  show("the gradient of gelu (tanh) at 1e20", eltwise(Algorithm::eltwise_gelu_tanh, 1e20F, 0, 0, 1), 1);
  show("the gradient of mish at 1e37", eltwise(Algorithm::eltwise_mish, 1e37F, 0, 0, 1), 1);
  show("gelu of 2e38", eltwise(Algorithm::eltwise_gelu_erf, 2e38F), 2e38);
  const std::vector<std::int8_t> a(kCount * kCount, 127);
  std::vector<std::int32_t> c(kCount * kCount);
  const std::int32_t offset = 0;
  dnnl::gemm_s8s8s32('N', 'N', 'F', kCount, kCount, kCount, 1, a.data(), kCount, 0, a.data(), kCount, 0, 0,
                     c.data(), kCount, &offset);
  show("int8 product: 64 times 127 * 127", c[0], kCount * 127 * 127);
#if DNNL_VERSION_MAJOR >= 3
  const auto half = static_cast<std::uint16_t>(converted<std::uint8_t>(4.5005F, Type::f8_e5m2) << 8U);
  show("4.5005 to fp8 e5m2", static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(half)), 5);
#endif
  show("2^-130 to bf16, as bits", converted<std::uint16_t>(0x1p-130F, Type::bf16), 8);
}

void eigen() {
  std::printf("Eigen %d.%d.%d\n", EIGEN_WORLD_VERSION, EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION);
  const auto at = [](float x) { return Eigen::ArrayXf::Constant(kCount, x).eval(); };
  const auto ones = Eigen::Matrix<Eigen::bfloat16, Eigen::Dynamic, 1>::Ones(8192).eval();
  show("bf16 sum of 8192 ones", static_cast<float>(ones.sum()), 8192);
  show("bf16 dot product of 8192 ones", static_cast<float>(ones.dot(ones)), 8192);
  show("logistic of -8.75", at(-8.75F).logistic().eval()[0], 1 / (1 + std::exp(8.75)));
  show("log of 2^-133", at(0x1p-133F).log().eval()[0], std::log(0x1p-133));
  show("sqrt of 2^-130", at(0x1p-130F).sqrt().eval()[0], 0x1p-65);
  show("sqrt of inf", at(INFINITY).sqrt().eval()[0], INFINITY);
  show("max of 1 and NaN", at(1).max(at(NAN)).eval()[0], NAN);
}

}  // namespace

int main() try {
  onednn();
  eigen();
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
