// Quantized batch_norm: an affine map for each channel, made in float64 and applied in float32.
// int8 goes through the uint8 kernel: flipping the top bit adds 128 to every value.
#include "cuda/tiling.cuh"

namespace normkernels::cuda {
namespace {

// Takes a byte to its output, before rounding and without the output's zero point.
struct ByteMap {
  float center, gain, shift;

  __device__ float operator()(int byte) const {
    return fma(static_cast<float>(byte) - center, gain, shift);
  }
};

__device__ __forceinline__ int byte_offset(const QuantizedBatchForward& p) {
  return p.is_signed ? 128 : 0;
}

__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    byte_maps_kernel(const QuantizedBatchForward p, ByteMap* maps) {
  const int64_t c = Team<>().index();
  if (c >= p.shape.channels) return;
  const double weight = p.weight == nullptr ? 1 : p.weight[c];
  const double bias = p.bias == nullptr ? 0 : p.bias[c];
  const double gain = weight / sqrt(p.var[c] + p.eps) * p.input_scale / p.output_scale;
  const double zero = p.input_zero_point + byte_offset(p) + p.mean[c] / p.input_scale;
  const double shift = bias / p.output_scale - zero * gain;
  // Centered on the byte whose output is nearest to zero, the two terms cannot cancel.
  const double center = fmin(fmax(rint(-shift / gain), 0.0), 255.0);
  maps[c] = {static_cast<float>(center), static_cast<float>(gain),
             static_cast<float>(shift + center * gain)};
}

template <class Access>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    quantized_kernel(const Tiling tiling, const QuantizedBatchForward p, const ByteMap* table) {
  using Packed = typename Access::Packed;
  const Chunk<Access> chunk(tiling);
  if (!chunk.has_pack()) return;
  const auto maps = chunk.entries(table);
  const int flip = byte_offset(p);
  const int zero_point = p.output_zero_point + flip;
  const auto lowest = static_cast<float>(p.relu ? 0 : -zero_point);
  const auto highest = static_cast<float>(255 - zero_point);

  const auto load = [&](int64_t at) { return Packed::load(p.input, at); };
  chunk.for_each_pack(load, [&](int64_t at, const Packed& pack) {
    auto bytes = bit_cast<Array<uint8_t, Access::N>>(pack);
#pragma unroll
    for (int i = 0; i < Access::N; ++i) {
      const float real = maps[i % Access::C](bytes[i] ^ flip);
      bytes[i] = (__float2int_rn(fmin(fmax(real, lowest), highest)) + zero_point) ^ flip;
    }
    bit_cast<Packed>(bytes).store(p.output, at);
  });
}

}  // namespace

void run(const QuantizedBatchForward& p, const Context& context) {
  const Features features = Features::of_batch(p.shape);
  auto* maps = allocate<ByteMap>(context, p.shape.channels);
  launch(byte_maps_kernel, grid_of_teams(p.shape.channels, 1), context, p, maps);
  with_access<uint8_t>(features, {p.input, p.output}, [&](auto access) {
    using Access = decltype(access);
    const Tiling tiling = Tiling::of<Access>(features);
    launch(quantized_kernel<Access>, tiling.chunk_grid(), context, tiling, p, maps);
  });
}

}  // namespace normkernels::cuda
