// batch_norm and group_norm, backward: the sums of each chunk, then the averages of each group
// with coefficients for each of its channels, then the gradients. Partial sums are added in a
// fixed order, so results repeat exactly.
#include "cuda/feature_forward.cuh"
#include "cuda/gradients.cuh"

namespace normkernels::cuda {
namespace {

// What the kernels need of either problem.
struct GradRequest {
  Types types;
  const void *grad_output, *input, *weight, *mean, *rstd;
  void *grad_input, *grad_weight, *grad_bias;

  template <class Problem>
  static GradRequest of(const Problem& p) {
    return {p.types, p.grad_output, p.input,       p.weight,   p.mean,
            p.rstd,  p.grad_input,  p.grad_weight, p.grad_bias};
  }

  template <class R>
  __device__ Affine<R> normalizer(int64_t statistic) const {
    return Affine<R>::of(Pack<R, 1>::load(mean, statistic).bits,
                         Pack<R, 1>::load(rstd, statistic).bits);
  }

  template <class R>
  __device__ R weight_of(int64_t channel) const {
    return load_param<R>(weight, types.params, channel, 1);
  }

  // The input and the gradient of the output.
  template <class Packed>
  __device__ Array<Packed, 2> load(int64_t at) const {
    return {{Packed::load(input, at), Packed::load(grad_output, at)}};
  }
};

// The backward formula for one plane. rstd is applied twice, as its square can underflow.
template <class R>
struct InputGradMap {
  Affine<R> correction;  // x -> average(g) + z * average(g * z)
  R weight, rstd;

  __device__ R operator()(R x, R grad) const { return rstd * fma(grad, weight, -correction(x)); }
};

// These sums leave the weight out, so that they serve the parameter gradients too.
template <class Access, class R = Real<typename Access::Element>>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    chunk_sums_kernel(const Tiling tiling, const GradRequest p, GradSums<R>* parts) {
  constexpr int N = Access::N, C = Access::C;
  const Chunk<Access> chunk(tiling);

  Array<GradSums<R>, C> sums{};
  if (chunk.has_pack()) {
    Array<Affine<R>, C> normalize;
    int64_t statistic = chunk.first_plane / tiling.channels_per_group;
    int64_t in_group = chunk.first_plane % tiling.channels_per_group;
#pragma unroll
    for (int c = 0; c < C; ++c) {
      normalize[c] = p.normalizer<R>(statistic);
      if (++in_group == tiling.channels_per_group) {
        in_group = 0;
        ++statistic;
      }
    }
    const auto load = [&](int64_t at) { return p.load<typename Access::Packed>(at); };
    chunk.for_each_pack(load, [&](int64_t, const auto& packs) {
      const auto x = packs[0].values();
      const auto grad = packs[1].values();
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i % C] += GradSums<R>::of(grad[i], normalize[i % C](x[i]));
    });
  }
  sums = chunk.team.sum(sums);

  if (chunk.packs == 0 || chunk.team.member() != 0) return;
#pragma unroll
  for (int c = 0; c < C; ++c) {
    parts[(chunk.first_plane + c) * tiling.chunks + chunk.index] = sums[c];
  }
}

template <class R>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    group_averages_kernel(const Tiling tiling, const GradRequest p, const GradSums<R>* parts,
                          R* z_offsets, InputGradMap<R>* maps) {
  const Team<> team;
  const int64_t statistic = team.index();
  const bool spare = statistic >= tiling.statistics();
  const int64_t part_count = spare ? 0 : tiling.channels_per_group * tiling.chunks;
  const int64_t first_channel = statistic % tiling.groups * tiling.channels_per_group;

  GradSums<R> sums{};
  for (int64_t part = team.member(); part < part_count; part += team.size()) {
    const GradSums<R> unweighted = parts[statistic * part_count + part];
    const R weight = p.weight_of<R>(first_channel + part / tiling.chunks);
    sums += {unweighted.g * weight, unweighted.gz * weight, unweighted.z};
  }
  sums = team.sum(sums);
  if (spare) return;

  const R inverse_count = 1 / static_cast<R>(tiling.values_per_group());
  const auto average = GradAverages<R>::of(sums, inverse_count, true);
  if (team.member() == 0) z_offsets[statistic] = average.z_offset;
  const Affine<R> z = p.normalizer<R>(statistic);
  const Affine<R> correction{z.half_center, z.twice_gain * average.gz,
                             average.g - average.z_offset * average.gz};
  for (int64_t c = team.member(); c < tiling.channels_per_group; c += team.size()) {
    maps[statistic * tiling.channels_per_group + c] = {correction,
                                                       p.weight_of<R>(first_channel + c), z.gain()};
  }
}

template <class Access, class R = Real<typename Access::Element>>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    input_grad_kernel(const Tiling tiling, const GradRequest p, const InputGradMap<R>* table) {
  using Packed = typename Access::Packed;
  const Chunk<Access> chunk(tiling);
  if (!chunk.has_pack()) return;
  const auto maps = chunk.entries(table);
  const auto load = [&](int64_t at) { return p.load<Packed>(at); };
  chunk.for_each_pack(load, [&](int64_t at, const auto& packs) {
    auto values = packs[0].values();
    const auto grad = packs[1].values();
#pragma unroll
    for (int i = 0; i < Access::N; ++i) values[i] = maps[i % Access::C](values[i], grad[i]);
    Packed::round(values).store(p.grad_input, at);
  });
}

// `z_offsets` is null where the mean is a given, not the rounded mean of the input.
template <class R>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    channel_grads_kernel(const Tiling tiling, const GradRequest p, const GradSums<R>* parts,
                         const R* z_offsets) {
  const Team<> team;
  const int64_t channel = team.index();
  const int64_t group = channel / tiling.channels_per_group;
  const int64_t part_count = channel < tiling.channels ? tiling.samples * tiling.chunks : 0;

  ParamGrads<R> total{};
  for (int64_t part = team.member(); part < part_count; part += team.size()) {
    const int64_t sample = part / tiling.chunks;
    const int64_t plane = sample * tiling.channels + channel;
    const GradSums<R> sums = parts[plane * tiling.chunks + part % tiling.chunks];
    const R z_offset = z_offsets == nullptr ? 0 : z_offsets[sample * tiling.groups + group];
    total += {sums.gz - z_offset * sums.g, sums.g};
  }
  total = team.sum(total);
  if (part_count != 0 && team.member() == 0) total.store(p, channel);
}

// With running statistics the input's gradient is the output's, scaled.
template <class R>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    running_gains_kernel(int64_t channels, const GradRequest p, PlaneMap<R>* maps) {
  const int64_t channel = Team<>().index();
  if (channel >= channels) return;
  maps[channel] = PlaneMap<R>::of(0, p.normalizer<R>(channel).gain(), p.weight_of<R>(channel), 0);
}

template <class Access>
void launch_gradients(const GradRequest& p, const Features& features, bool training,
                      const Context& context) {
  using R = Real<typename Access::Element>;
  const bool wants_input = p.grad_input != nullptr;
  const bool wants_params = p.grad_weight != nullptr || p.grad_bias != nullptr;
  const Tiling tiling = Tiling::of<Access>(features);

  if (wants_input && !training) {
    auto* maps = allocate<PlaneMap<R>>(context, tiling.channels);
    launch(running_gains_kernel<R>, grid_of_teams(tiling.channels, 1), context, tiling.channels, p,
           maps);
    apply_maps(p.types.data, features, maps, p.grad_output, p.grad_input, context);
  }
  if (!wants_params && !(wants_input && training)) return;

  auto* parts = allocate<GradSums<R>>(context, tiling.planes() * tiling.chunks);
  launch(chunk_sums_kernel<Access>, tiling.chunk_grid(), context, tiling, p, parts);
  R* z_offsets = nullptr;
  if (training) {
    z_offsets = allocate<R>(context, tiling.statistics());
    auto* maps = allocate<InputGradMap<R>>(context, tiling.planes());
    launch(group_averages_kernel<R>, tiling.group_grid(), context, tiling, p, parts, z_offsets,
           maps);
    if (wants_input) {
      launch(input_grad_kernel<Access>, tiling.chunk_grid(), context, tiling, p, maps);
    }
  }
  if (wants_params) {
    const int team_size = power_of_two(tiling.samples * tiling.chunks, kBlockSize);
    launch(channel_grads_kernel<R>, grid_of_teams(tiling.channels, team_size), context, tiling, p,
           parts, z_offsets);
  }
}

void differentiate(const GradRequest& p, const Features& features, bool training,
                   const Context& context) {
  with_type(p.types.data, [&](auto element) {
    with_access<decltype(element)>(
        features, {p.grad_output, p.input, p.grad_input},
        [&](auto access) { launch_gradients<decltype(access)>(p, features, training, context); });
  });
}

}  // namespace

void run(const GroupBackward& p, const Context& context) {
  differentiate(GradRequest::of(p), Features::of_groups(p.shape, p.groups), true, context);
}

void run(const BatchBackward& p, const Context& context) {
  differentiate(GradRequest::of(p), Features::of_batch(p.shape), p.training, context);
}

}  // namespace normkernels::cuda
