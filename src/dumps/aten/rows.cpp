#include "dumps/aten/adapters.hpp"

namespace opcheck::aten {

SpellingRows<> rows() {
  return {
      // Activations
      {"gelu_backward silu_backward mish_backward softplus_backward hardtanh_backward hardsigmoid_backward "
       "hardswish_backward glu_backward",
       kSameName},
      {"leaky_relu_backward", "leaky_relu_backward", "self_is_result:_"},
      {"threshold_backward", "threshold_backward", "value=0", threshold_gradient},
      {"tanh_backward", "tanh_backward_data"},
      {"sigmoid_backward", "sigmoid_backward_data"},
      {"elu", "elu", "", elu},
      {"elu_backward", "elu_backward", "", elu_gradient},
      {"log_sigmoid_forward", "logsigmoid", "", only_first_output},
      {"log_sigmoid_backward", "logsigmoid_backward", "buffer:_"},
      {"_prelu_kernel", "prelu"},
      {"_prelu_kernel_backward", "prelu_backward_data"},
      {"sgn", "sign"},
      {"hardshrink_backward softshrink_backward logit_backward", kSameName},
      {"native_dropout _npu_dropout", "dropout", "train:training", dropout},
      {"native_dropout_backward npu_dropout_backward", "dropout_backward_data", "", dropout_gradient},
      {"bernoulli", "bernoulli", "", bernoulli},

      // Products
      {"addmv", "addmm", "mat:mat1 vec:mat2", matrix_times_vector},
      {"addr", "addmm", "vec1:mat1 vec2:mat2", vector_times_vector},
      {"vdot", "matmul"},
      {"einsum", "einsum", "tensors:operands path:_"},
      {"linear_backward", "linear_backward", "wrt=input,weight,bias", masked_gradients},
      {"matmul_backward", "matmul_backward", "grad:grad_output mask:output_mask wrt=input,other",
       matmul_gradient},
      {"convolution _convolution convolution_overrideable cudnn_convolution miopen_convolution "
       "miopen_depthwise_convolution mkldnn_convolution _mps_convolution npu_convolution",
       "", "", convolution},
      {"_conv_depthwise2d conv_depthwise3d", "", "kernel_size:_", depthwise_convolution},
      {"cudnn_convolution_transpose miopen_convolution_transpose npu_convolution_transpose "
       "npu_conv_transpose2d",
       "", "transposed=True", convolution},
      {"convolution_backward convolution_backward_overrideable", "", "bias_sizes:_ wrt=input,weight,bias",
       convolution_gradient},
      {"npu_convolution_backward npu_conv2d_backward npu_conv3d_backward", "",
       "grad:grad_output wrt=input,weight,bias", convolution_gradient},
      {"npu_convolution_transpose_backward npu_conv_transpose2d_backward npu_conv_transpose3d_backward", "",
       "grad:grad_output grad_input_mask:output_mask transposed=True wrt=input,weight,bias",
       convolution_gradient},
      {"cudnn_convolution_relu cudnn_convolution_add_relu miopen_convolution_relu "
       "miopen_convolution_add_relu",
       "convolution_relu"},

      // Quantization. A name of the namespace "quantized" has that word before it.
      {"fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask "
       "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
       "fake_quantize", "fake_quant_enabled:enabled"},
      {"fake_quantize_per_tensor_affine_cachemask_backward "
       "fake_quantize_per_channel_affine_cachemask_backward",
       "mul", "grad:input mask:other"},
      {"quantized_linear_dynamic", "dynamic_quantized_linear", "X:input"},
      {"quantized_linear_relu_dynamic", "dynamic_quantized_linear", "X:input relu=True"},

      // Softmax and the norms
      {"_safe_softmax", "safe_softmax as softmax"},
      {"_softmax_backward_data", "softmax_backward_data", "input_dtype:dtype"},
      {"_log_softmax_backward_data", "log_softmax_backward_data", "input_dtype:dtype"},
      {"native_layer_norm", "layer_norm"},
      {"native_layer_norm_backward", "layer_norm_backward",
       "mean:saved.mean rstd:saved.rstd wrt=input,weight,bias", masked_gradients},
      {"_fused_rms_norm", "rms_norm"},
      {"_fused_rms_norm_backward npu_rms_norm_backward", "rms_norm_backward",
       "rstd:saved.rstd eps=1e-6 wrt=input,weight", masked_gradients},
      {"_weight_norm_interface_backward", "weight_norm_backward_data",
       "grad_w:grad_output saved_v:v saved_g:g saved_norms:norms"},
      {"native_group_norm", "group_norm", "group:num_groups N:_ C:_ HxW:_"},
      {"native_group_norm_backward", "group_norm_backward",
       "group:num_groups N:_ C:_ HxW:_ mean:saved.mean rstd:saved.rstd wrt=input,weight,bias",
       masked_gradients},
      {"native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
       "_native_batch_norm_legit_functional _batch_norm_no_update "
       "cudnn_batch_norm miopen_batch_norm",
       "batch_norm", "exponential_average_factor:momentum", batch_norm},
      {"_batch_norm_with_update _batch_norm_with_update_functional", "batch_norm", "training=True",
       batch_norm},
      // In spite of its name, save_var holds the reciprocal of the standard deviation.
      {"native_batch_norm_backward batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward",
       "batch_norm_backward",
       "save_mean:saved.mean save_invstd:saved.rstd save_var:saved.rstd train:training update:training "
       "reserve:_ reserveSpace:_ training=True wrt=input,weight,bias",
       batch_norm_gradient},

      // Attention
      {"_scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_efficient_attention "
       "_scaled_dot_product_cudnn_attention _cudnn_attention_forward",
       "scaled_dot_product_attention", "attn_bias:attn_mask", attention},
      {"_scaled_dot_product_flash_attention_for_cpu_backward "
       "_scaled_dot_product_efficient_attention_backward "
       "_scaled_dot_product_cudnn_attention_backward _cudnn_attention_backward",
       "scaled_dot_product_attention_backward",
       "attn_bias:attn_mask out:saved.output logsumexp:saved.logsumexp grad_input_mask:output_mask "
       "wrt=query,key,value,attn_mask",
       attention},
      {"_scaled_dot_product_flash_attention", "scaled_dot_product_attention", "", flash_attention},
      {"_scaled_dot_product_flash_attention_backward", "scaled_dot_product_attention_backward",
       "out:saved.output logsumexp:saved.logsumexp wrt=query,key,value,attn_mask", flash_attention},
      {"_flash_attention_forward", "varlen_attention", "", varlen_attention},
      {"_flash_attention_backward", "varlen_attention_backward",
       "out:saved.output logsumexp:saved.logsumexp wrt=query,key,value", varlen_attention},
      {"_efficient_attention_forward", "varlen_attention",
       "bias:attn_mask cu_seqlens_q:cum_seq_q cu_seqlens_k:cum_seq_k seqlen_k:seqused_k",
       efficient_attention},
      {"_efficient_attention_backward", "varlen_attention_backward",
       "bias:attn_mask cu_seqlens_q:cum_seq_q cu_seqlens_k:cum_seq_k out:saved.output "
       "logsumexp:saved.logsumexp wrt=query,key,value,attn_mask",
       efficient_attention},

      // The namespaces flash_attn and flash_attn_3.
      {"_flash_attn_forward _flash_attn_varlen_forward", "cached_attention",
       "q:query k:key v:value softmax_scale:scale window_size_left:window_left "
       "window_size_right:window_right seqused_q:query_lengths seqused_k:key_lengths leftpad_k:key_starts "
       "page_table:block_table",
       library_flash_attention},
      {"_flash_attn_backward _flash_attn_varlen_backward", "cached_attention_backward",
       "dout:grad_output q:query k:key v:value out:saved.output softmax_lse:saved.logsumexp "
       "softmax_scale:scale window_size_left:window_left window_size_right:window_right "
       "sequed_q:query_lengths sequed_k:key_lengths wrt=query,key,value",
       library_flash_attention_gradient},

      // Images
      {"_adaptive_avg_pool#d", "adaptive_avg_pool#d"},
      {"avg_pool#d_backward", "avg_pool#d_backward"},
      {"_adaptive_avg_pool#d_backward adaptive_avg_pool#d_backward", "adaptive_avg_pool#d_backward", "",
       adaptive_pool_gradient},
      {"max_pool#d_with_indices", "max_pool#d", "", max_pool},
      {"max_pool#d_with_indices_backward", "max_pool#d_backward", "indices:saved.indices", max_pool},
      {"adaptive_max_pool#d_backward", "adaptive_max_pool#d_backward", "indices:saved.indices",
       adaptive_pool_gradient},
      {"upsample_nearest#d", "interpolate", "mode=nearest", upsample},
      {"upsample_nearest#d_backward", "interpolate_backward", "mode=nearest", upsample},
      {"_upsample_nearest_exact#d", "interpolate", "mode=nearest-exact", upsample},
      {"_upsample_nearest_exact#d_backward", "interpolate_backward", "mode=nearest-exact", upsample},
      {"upsample_linear1d", "interpolate", "mode=linear", upsample},
      {"upsample_linear1d_backward", "interpolate_backward", "mode=linear", upsample},
      {"upsample_bilinear2d", "interpolate", "mode=bilinear", upsample},
      {"upsample_bilinear2d_backward", "interpolate_backward", "mode=bilinear", upsample},
      {"upsample_trilinear3d", "interpolate", "mode=trilinear", upsample},
      {"upsample_trilinear3d_backward", "interpolate_backward", "mode=trilinear", upsample},
      {"upsample_bicubic2d", "interpolate", "mode=bicubic", upsample},
      {"upsample_bicubic2d_backward", "interpolate_backward", "mode=bicubic", upsample},

      // Losses
      {"nll_loss_forward nll_loss2d_forward nll_loss2d nll_loss_nd", "nll_loss", "", nll_loss},
      {"nll_loss_backward nll_loss2d_backward", "nll_loss_backward",
       "total_weight:saved.total_weight wrt=input", nll_loss},
      {"cross_entropy_loss", "cross_entropy"},
      {"mse_loss_backward smooth_l1_loss_backward huber_loss_backward binary_cross_entropy_backward",
       kSameName, "wrt=input"},

      // Data movement
      {"_to_copy copy", "cast", "", copy},
      {"full full_like new_full fill", "full", "value:fill_value", fill},
      {"scalar_tensor", "full", "s:fill_value", fill},
      {"zeros zeros_like new_zeros zero", "full", "fill_value=0", fill},
      {"ones ones_like new_ones", "full", "fill_value=1", fill},
      {"embedding", "embedding", "indices:input", embedding},
      {"embedding_dense_backward", "embedding_backward", "indices:input", embedding},
      {"_unsafe_index", "index"},
      {"_index_put_impl _unsafe_index_put", "index_put", "unsafe:_"},
      {"index_copy index_fill", "index_put", "source:values value:values", along_one_axis},
      {"masked_select", "index", "", masked_select},
      {"masked_scatter_backward", "masked_scatter_backward", "wrt=source", masked_scatter_gradient},
      {"repeat_interleave", "repeat_interleave", "output_size:_", repeat_interleave},
      {"slice_backward", "narrow_backward", "", slice_gradient},
      {"select_backward", "narrow_backward", "index:start length=1", select_gradient},
      {"constant_pad_nd", "pad"},
      {"reflection_pad#d", "pad", "padding:pad mode=reflect"},
      {"reflection_pad#d_backward", "pad_backward", "padding:pad mode=reflect"},
      {"replication_pad#d", "pad", "padding:pad mode=replicate"},
      {"replication_pad#d_backward", "pad_backward", "padding:pad mode=replicate"},

      // Over lists. The other _foreach_ operators have the arguments of their namesakes.
      {"_foreach_add", "add", "scalar:other scalars:other"},
      {"_foreach_sub", "sub", "scalar:other scalars:other"},
      {"_foreach_mul", "mul", "scalar:other scalars:other"},
      {"_foreach_div", "div", "scalar:other scalars:other"},
      {"_foreach_maximum", "maximum", "scalar:other scalars:other"},
      {"_foreach_minimum", "minimum", "scalar:other scalars:other"},
      {"_foreach_clamp_min", "clamp", "scalar:min scalars:min other:min"},
      {"_foreach_clamp_max", "clamp", "scalar:max scalars:max other:max"},
      {"_foreach_addcmul", "addcmul", "scalars:value"},
      {"_foreach_addcdiv", "addcdiv", "scalars:value"},
      {"_foreach_lerp", "lerp", "tensors1:end weights:weight"},
      {"_foreach_norm", "norm", "ord:p"},
      {"_fused_adam", "adam_step",
       "grads:grad exp_avgs:mean exp_avg_sqs:square max_exp_avg_sqs:largest_square state_steps:step", adam},
      {"_fused_adamw", "adam_step",
       "grads:grad exp_avgs:mean exp_avg_sqs:square max_exp_avg_sqs:largest_square state_steps:step "
       "decoupled=True",
       adam},
      {"_amp_foreach_non_finite_check_and_unscale", "amp_unscale", "self:gradients"},
      {"_amp_update_scale", "amp_update_scale",
       "scale_growth_factor:growth_factor scale_backoff_factor:backoff_factor"},

      // torch_npu. Its other operators have the arguments of its functions.
      {"npu_fusion_attention npu_fusion_attention_v2", "npu_fusion_attention",
       "pre_tokens:pre_tockens next_tokens:next_tockens", npu_attention},
      {"npu_fusion_attention_v3", "npu_fusion_attention",
       "actual_seq_qlen:query_ends actual_seq_kvlen:key_ends seed:_ offset:_", npu_attention},
      {"npu_fusion_attention_grad npu_fusion_attention_grad_v2", "npu_fusion_attention_backward",
       "pre_tokens:pre_tockens next_tokens:next_tockens scale_value:scale softmax_max:_ softmax_sum:_ "
       "softmax_in:_ attention_in:saved.output seed:_ offset:_ numels:_ wrt=query,key,value",
       npu_attention_gradient},
      {"npu_fusion_attention_grad_v3", "npu_fusion_attention_backward",
       "actual_seq_qlen:query_ends actual_seq_kvlen:key_ends scale_value:scale softmax_max:_ softmax_sum:_ "
       "softmax_in:_ attention_in:saved.output seed:_ offset:_ wrt=query,key,value",
       npu_attention_gradient},
      {"npu_dtype_cast _npu_dtype_cast npu_dtype_cast_backward _npu_dtype_cast_backward", "cast",
       "grad:input", npu_cast},
      {"npu_gelu_backward", "gelu_backward"},
      {"npu_silu_backward", "silu_backward", "x0:input x1:_"},
      {"npu_mish_backward", "mish_backward", "grad:grad_output"},
      {"npu_linear_backward", "linear_backward", "grad:grad_output wrt=input,weight", masked_gradients},
      {"npu_scaled_masked_softmax_backward", "npu_scaled_masked_softmax_backward_data",
       "y_grad:grad_output y:output"},
      {"npu_fast_gelu_backward", "gelu_backward", "grad:grad_output approximate=quick"},
      {"npu_swiglu_backward", "swiglu_backward"},
      {"npu_rotary_mul_backward", "rotary_embedding_backward",
       "grad:grad_output r1:cos r2:sin wrt=input,cos,sin", rotary_gradient},
  };
}

}  // namespace opcheck::aten
