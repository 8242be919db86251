// What a kernel is asked to compute: pointers and sizes, the same for every device.
//
// Buffers are dense in the stated layout and aligned only to their element type. No size is zero:
// the operators handle empty tensors. A pointer marked optional may be null. Statistics are
// float64 for float64 data and float32 otherwise.
#pragma once

#include <cstdint>

namespace normkernels {

enum class DType { float32, float64, bfloat16, float16 };

struct Types {
  DType data;    // inputs, outputs and their gradients
  DType params;  // weight, bias and their gradients: `data`, or float32 beside 16-bit data
};

// Where the rows of a matrix lie: its row index runs over three dimensions, the last one quickest.
// Either that one or the columns have a stride of 1.
struct RowStrides {
  int64_t sizes[3], strides[3], column;
};

// layer_norm and rms_norm: each row of a [rows, cols] matrix is normalized by itself.
struct RowForward {
  Types types;
  int64_t rows, cols;
  bool centered;  // layer_norm subtracts the mean; rms_norm does not
  double eps;
  const void* input;
  const void* residual;  // optional, rms_norm only: input + residual, rounded, is normalized
  const void* weight;    // optional [cols]
  const void* bias;      // optional [cols], layer_norm only
  void* output;
  void* sum;                                  // input + residual; given exactly when `residual` is
  void* mean;                                 // optional statistics [rows]
  void* rstd;                                 // optional statistics [rows]
  const RowStrides* input_strides = nullptr;  // optional; only on the CPU, and with no `residual`
};

struct RowBackward {
  Types types;
  int64_t rows, cols;
  bool centered;
  const void* grad_output;
  const void* grad_sum;  // optional, rms_norm only: added to grad_input
  const void* input;     // what was normalized
  const void* weight;    // optional
  const void* mean;      // given exactly when `centered`
  const void* rstd;
  void* grad_input;   // optional
  void* grad_weight;  // optional
  void* grad_bias;    // optional, layer_norm only
};

// [batch, channels, spatial] in memory, or [batch, spatial, channels] if `channels_last`.
struct FeatureShape {
  int64_t batch, channels, spatial;
  bool channels_last;
};

// group_norm, and instance_norm as one group per channel.
struct GroupForward {
  Types types;
  FeatureShape shape;
  int64_t groups;
  double eps;
  const void* input;
  const void* weight;  // optional [channels]
  const void* bias;    // optional [channels]
  void* output;
  void* mean;                      // statistics [batch, groups]
  void* rstd;                      // statistics [batch, groups]
  void* var;                       // optional statistics [batch, groups], biased
  bool contiguous_output = false;  // for channels-last input too; only on the CPU
};

struct GroupBackward {
  Types types;
  FeatureShape shape;
  int64_t groups;
  const void* grad_output;
  const void* input;
  const void* weight;  // optional
  const void* mean;
  const void* rstd;
  void* grad_input;   // optional
  void* grad_weight;  // optional
  void* grad_bias;    // optional
};

struct BatchForward {
  Types types;
  FeatureShape shape;
  bool training;  // normalize by the batch's statistics, not by the running ones
  double eps;
  const void* input;
  const void* weight;        // optional [channels]
  const void* bias;          // optional [channels]
  const void* running_mean;  // [channels] of types.params; read only when not training
  const void* running_var;   // likewise
  void* output;
  void* mean;  // statistics [channels]: those that were used, in either mode
  void* rstd;  // likewise
  void* var;   // likewise, biased; optional
};

struct BatchBackward {
  Types types;
  FeatureShape shape;
  bool training;
  const void* grad_output;
  const void* input;
  const void* weight;  // optional
  const void* mean;
  const void* rstd;
  void* grad_input;   // optional
  void* grad_weight;  // optional
  void* grad_bias;    // optional
};

// Inference batch_norm on affine-quantized bytes. Results round half to even and saturate.
struct QuantizedBatchForward {
  FeatureShape shape;
  bool is_signed;  // int8, else uint8
  bool relu;
  double eps;
  double input_scale, output_scale;
  int32_t input_zero_point, output_zero_point;
  const void* input;
  const float* weight;  // optional [channels]
  const float* bias;    // optional [channels]
  const float* mean;    // [channels]
  const float* var;     // [channels]
  void* output;
};

}  // namespace normkernels
