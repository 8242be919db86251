version: 1
namespace: normkernels

operators:
  # Composite operators: one call per layer. None of them changes its arguments.

  - schema: >-
      layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None,
      float eps=1e-05) -> Tensor
    doc: Normalizes the trailing dimensions to zero mean and unit variance.
    dispatch:
      composite: layer_norm
      fallback: normkernels._fallbacks:layer_norm

  - schema: >-
      rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None)
      -> Tensor
    doc: Divides the trailing dimensions by their root mean square.
    dispatch:
      composite: rms_norm
      fallback: normkernels._fallbacks:rms_norm

  - schema: >-
      add_rms_norm(Tensor input, Tensor residual, int[] normalized_shape, Tensor? weight=None,
      float? eps=None) -> (Tensor, Tensor)
    doc: Returns rms_norm of input + residual, and that sum.
    dispatch:
      composite: add_rms_norm
      fallback: normkernels._fallbacks:add_rms_norm

  - schema: >-
      group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None,
      float eps=1e-05) -> Tensor
    doc: Normalizes each group of channels of each sample.
    dispatch:
      composite: group_norm
      fallback: normkernels._fallbacks:group_norm

  - schema: >-
      instance_norm(Tensor input, Tensor? weight=None, Tensor? bias=None, float eps=1e-05)
      -> Tensor
    doc: Normalizes each channel of each sample.
    dispatch:
      composite: instance_norm
      fallback: normkernels._fallbacks:instance_norm

  - schema: >-
      batch_norm(Tensor input, Tensor? mean=None, Tensor? var=None, Tensor? weight=None,
      Tensor? bias=None, float eps=1e-05) -> Tensor
    doc: Normalizes each channel by the given mean and variance, or without them by the batch's.
    dispatch:
      composite: batch_norm
      fallback: normkernels._fallbacks:batch_norm

  # Native operators: what a backend implements. The statistics (mean, rstd, var) are not
  # differentiable. A gradient that output_mask does not ask for comes back undefined (None).
  # Their autograd kernels are in _dispatch.py.

  - schema: >-
      layer_norm_forward(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias,
      float eps) -> (Tensor, Tensor, Tensor)
    doc: Returns the output, and each row's mean and reciprocal standard deviation.
    dispatch:
      CPU: cpu::layer_norm_forward
      CUDA: cuda::layer_norm_forward
      fallback: normkernels._fallbacks:layer_norm_forward
    backward: manual

  - schema: >-
      layer_norm_backward(Tensor grad_output, Tensor input, SymInt[] normalized_shape,
      Tensor? weight, Tensor? bias, Tensor mean, Tensor rstd, bool[3] output_mask)
      -> (Tensor, Tensor, Tensor)
    doc: Returns the gradients of input, weight and bias.
    dispatch:
      CPU: cpu::layer_norm_backward
      CUDA: cuda::layer_norm_backward
      fallback: normkernels._fallbacks:layer_norm_backward
    backward: manual

  - schema: >-
      rms_norm_forward(Tensor input, SymInt[] normalized_shape, Tensor? weight, float? eps)
      -> (Tensor, Tensor)
    doc: Returns the output and each row's reciprocal root mean square.
    dispatch:
      CPU: cpu::rms_norm_forward
      CUDA: cuda::rms_norm_forward
      fallback: normkernels._fallbacks:rms_norm_forward
    backward: manual

  - schema: >-
      add_rms_norm_forward(Tensor input, Tensor residual, SymInt[] normalized_shape,
      Tensor? weight, float? eps) -> (Tensor, Tensor, Tensor)
    doc: Returns the output, input + residual, and each row's reciprocal root mean square.
    dispatch:
      CPU: cpu::add_rms_norm_forward
      CUDA: cuda::add_rms_norm_forward
      fallback: normkernels._fallbacks:add_rms_norm_forward
    backward: manual

  - schema: >-
      rms_norm_backward(Tensor grad_output, Tensor? grad_sum, Tensor input,
      SymInt[] normalized_shape, Tensor? weight, Tensor rstd, bool[2] output_mask)
      -> (Tensor, Tensor)
    doc: Returns the gradients of input, with grad_sum added, and of weight.
    dispatch:
      CPU: cpu::rms_norm_backward
      CUDA: cuda::rms_norm_backward
      fallback: normkernels._fallbacks:rms_norm_backward
    backward: manual

  - schema: >-
      group_norm_forward(Tensor input, int? num_groups, Tensor? weight, Tensor? bias, float eps)
      -> (Tensor, Tensor, Tensor, Tensor)
    doc: Returns the output, mean, rstd and biased variance. No num_groups means one per channel.
    dispatch:
      CPU: cpu::group_norm_forward
      CUDA: cuda::group_norm_forward
      fallback: normkernels._fallbacks:group_norm_forward
    backward: manual

  - schema: >-
      group_norm_backward(Tensor grad_output, Tensor input, int? num_groups, Tensor? weight,
      Tensor? bias, Tensor mean, Tensor rstd, bool[3] output_mask) -> (Tensor, Tensor, Tensor)
    doc: Returns the gradients of input, weight and bias.
    dispatch:
      CPU: cpu::group_norm_backward
      CUDA: cuda::group_norm_backward
      fallback: normkernels._fallbacks:group_norm_backward
    backward: manual

  - schema: >-
      batch_norm_forward(Tensor input, Tensor? running_mean, Tensor? running_var, Tensor? weight,
      Tensor? bias, float eps) -> (Tensor, Tensor, Tensor, Tensor)
    doc: Returns the output and the mean, rstd and variance used, the batch's if none are given.
    dispatch:
      CPU: cpu::batch_norm_forward
      CUDA: cuda::batch_norm_forward
      fallback: normkernels._fallbacks:batch_norm_forward
    backward: manual

  - schema: >-
      batch_norm_backward(Tensor grad_output, Tensor input, Tensor? weight, Tensor? bias,
      Tensor mean, Tensor rstd, bool training, bool[3] output_mask) -> (Tensor, Tensor, Tensor)
    doc: Returns the gradients of input, weight and bias; training says the batch gave mean and rstd.
    dispatch:
      CPU: cpu::batch_norm_backward
      CUDA: cuda::batch_norm_backward
      fallback: normkernels._fallbacks:batch_norm_backward
    backward: manual

  - schema: >-
      quantized_batch_norm(Tensor input, float input_scale, int input_zero_point, Tensor? weight,
      Tensor? bias, Tensor mean, Tensor var, float eps, float output_scale, int output_zero_point,
      bool relu=False) -> Tensor
    doc: Inference batch_norm, and optionally ReLU, from and to affine-quantized int8 or uint8.
    dispatch:
      CPU: cpu::quantized_batch_norm
      CUDA: cuda::quantized_batch_norm
      fallback: normkernels._fallbacks:quantized_batch_norm
    backward: manual

  # Private. `functional` calls them only where nothing records the call, so they are in no graph.

  - schema: >-
      _normalize_rows(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias,
      float? eps, bool centered) -> Tensor
    doc: The output of layer_norm, or else of rms_norm, with no statistics and no gradient.
    dispatch:
      CPU: cpu::normalize_rows_only
      fallback: normkernels._fallbacks:normalize_rows
    backward: manual
    exceptions:
      fake: never traced
      vmap: never mapped

  - schema: _normalize_planes(Tensor input, Tensor? weight, Tensor? bias, float eps) -> Tensor
    doc: The output of instance_norm, contiguous for any input, with no gradient.
    dispatch:
      CPU: cpu::normalize_planes_only
      fallback: normkernels._fallbacks:normalize_planes
    backward: manual
    exceptions:
      fake: never traced
      vmap: never mapped
