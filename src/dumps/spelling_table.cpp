#include "dumps/spelling_table.hpp"

namespace opcheck {

const std::vector<SpellingRow>& function_rows() {
  static const std::vector<SpellingRow> rows = {
      {"gelu", "npu_fast_gelu fast_gelu", "input", "approximate=quick"},
      {"silu", "npu_silu"},
      {"sigmoid", "expit special_expit"},
      {"pow", "__pow__ __ipow__"},
      {"pow", "__rpow__", "exponent other:input"},
      {"pow", "square", "input", "exponent=2"},
      {"add", "__add__ __iadd__ __radd__"},
      {"sub", "subtract __sub__ __isub__"},
      {"sub", "rsub __rsub__", "input:other other:input alpha"},
      {"mul", "multiply __mul__ __imul__ __rmul__"},
      {"div", "divide true_divide __truediv__ __itruediv__ __div__ __idiv__"},
      {"div", "__rtruediv__ __rdiv__", "input:other other:input"},
      {"div", "floor_divide __floordiv__ __ifloordiv__", "", "rounding_mode=floor"},
      {"div", "__rfloordiv__", "input:other other:input", "rounding_mode=floor"},
      {"cast", "to type type_as _to_copy npu_dtype_cast", "input ..."},
      {"cast", "double", "input ...", "dtype=fp64"},
      {"cast", "float", "input ...", "dtype=fp32"},
      {"cast", "half", "input ...", "dtype=fp16"},
      {"cast", "bfloat16", "input ...", "dtype=bf16"},
      {"cast", "long int short char byte bool", "input ..."},
      {"matmul", "__matmul__ linalg_matmul"},
      {"matmul", "__rmatmul__", "input:other other:input"},
      {"mm", "mm", "input mat2:other out_dtype:_"},
      {"bmm", "bmm", "input mat2:other out_dtype:_"},
      {"softmax", "Functional.softmax", "input dim _stacklevel:_ dtype", "dim=None"},
      {"softmax", "_softmax", "input dim _"},
      {"log_softmax", "Functional.log_softmax", "input dim _stacklevel:_ dtype", "dim=None"},
      {"log_softmax", "_log_softmax", "input dim _"},
      {"layer_norm", "Torch.layer_norm", "input normalized_shape weight bias eps cudnn_enable:_"},
      {"group_norm", "Torch.group_norm", "input num_groups weight bias eps cudnn_enabled:_"},
      {"batch_norm", "Torch.batch_norm",
       "input weight bias running_mean running_var training momentum eps cudnn_enabled:_"},
      {"embedding", "Torch.embedding", "weight indices:input padding_idx scale_grad_by_freq sparse"},
      {"relu", "Functional.relu", "input _"},
      {"silu", "Functional.silu", "input _"},
  };
  return rows;
}

const std::vector<SpellingRow>& module_rows() {
  static const std::vector<SpellingRow> rows = {
      {"gelu", "GELU GELUActivation"},
      {"gelu", "NewGELUActivation GELUTanh PytorchGELUTanh FastGELUActivation AccurateGELUActivation", "",
       "approximate=tanh"},
      {"gelu", "QuickGELU QuickGELUActivation", "", "approximate=quick"},
      {"silu", "SiLU SiLUActivation"},
      {"relu", "ReLU"},
      {"sigmoid", "Sigmoid"},
      {"tanh", "Tanh"},
      {"linear", "Linear NonDynamicallyQuantizableLinear"},
      {"conv1d", "Conv1d"},
      {"conv2d", "Conv2d"},
      {"softmax", "Softmax"},
      {"log_softmax", "LogSoftmax"},
      {"layer_norm", "LayerNorm FusedLayerNorm"},
      {"rms_norm",
       "RMSNorm LlamaRMSNorm MistralRMSNorm MixtralRMSNorm Qwen2RMSNorm Qwen3RMSNorm T5LayerNorm"},
      {"group_norm", "GroupNorm"},
      {"batch_norm", "BatchNorm1d BatchNorm2d BatchNorm3d"},
      {"embedding", "Embedding"},
  };
  return rows;
}

const std::vector<SpellingRow>& other_framework_rows() {
  static const std::vector<SpellingRow> rows = {
      {"gelu", "gelu_erf", "", "approximate=erf"},
      {"gelu", "gelu_tanh gelu_new gelu_pytorch_tanh", "", "approximate=tanh"},
      {"gelu", "gelu_quick", "", "approximate=quick"},
      {"silu", "swish"},
      {"sigmoid", "logistic"},
      {"pow", "power elementwise_pow"},
      {"add", "AddV2 elementwise_add"},
      {"sub", "elementwise_sub"},
      {"mul", "elementwise_mul"},
      {"div", "RealDiv elementwise_div"},
      {"cast", "astype convert"},
      {"linear", "Dense FullyConnected InnerProduct"},
      {"matmul", "matmul_v2"},
      {"bmm", "BatchMatMul BatchMatMulV2"},
      {"addmm", "Gemm", "mat1 mat2 input"},
      {"conv1d", "Conv Convolution"},
      {"conv2d", "Conv Convolution"},
      {"layer_norm", "LayerNormalization native_layer_norm"},
      {"rms_norm", "RMSNormalization SimplifiedLayerNormalization"},
      {"group_norm", "GroupNormalization native_group_norm"},
      {"batch_norm", "BatchNorm"},
      {"batch_norm", "BatchNormalization native_batch_norm FusedBatchNorm",
       "input weight bias running_mean running_var"},
      {"sum", "ReduceSum"},
      {"mean", "ReduceMean"},
      {"scaled_dot_product_attention", "sdpa Attention FlashAttention"},
      {"embedding", "EmbeddingLookup", "weight input"},
  };
  return rows;
}

}  // namespace opcheck
