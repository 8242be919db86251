// batch_norm and group_norm, forward: the moments of each chunk, then those of each group with
// an affine map for each of its channels, then the maps applied.
#include "cuda/feature_forward.cuh"
#include "cuda/row_forward.cuh"

namespace normkernels::cuda {
namespace {

template <class Access, class R = Real<typename Access::Element>>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    chunk_moments_kernel(const Tiling tiling, R eps, const void* input, Moments<R>* parts) {
  constexpr int N = Access::N, C = Access::C;
  const Chunk<Access> chunk(tiling);
  const auto load = [&](int64_t at) { return Access::Packed::load(input, at); };

  Array<R, C> guess{};  // the mean of every member's first pack
  if (chunk.has_pack()) {
    const R share = R(1) / (min(chunk.packs, chunk.team.size()) * (N / C));
    const auto values = load(chunk.first_pack()).values();
#pragma unroll
    for (int i = 0; i < N; ++i) guess[i % C] += values[i] * share;
  }
  guess = chunk.team.sum(guess);
  Array<Estimate<R>, C> estimates;
#pragma unroll
  for (int c = 0; c < C; ++c) estimates[c].start_from(guess[c]);

  refine(estimates, chunk.team, static_cast<R>(chunk.packs * (N / C)), true, eps, [&] {
    Array<PowerSums<R>, C> sums{};
    chunk.for_each_pack(load, [&](int64_t, const auto& pack) {
      const auto values = pack.values();
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i % C] += estimates[i % C].powers(values[i]);
    });
    return sums;
  });

  if (chunk.packs == 0 || chunk.team.member() != 0) return;
#pragma unroll
  for (int c = 0; c < C; ++c) {
    parts[(chunk.first_plane + c) * tiling.chunks + chunk.index] = estimates[c].moments();
  }
}

// What the kernels that make the affine maps need of either problem.
struct MapRequest {
  DType params;
  double eps;
  const void *weight, *bias;
  void *mean, *rstd, *var;

  template <class Problem>
  static MapRequest of(const Problem& p) {
    return {p.types.params, p.eps, p.weight, p.bias, p.mean, p.rstd, p.var};
  }

  template <class R>
  __device__ void store_statistics(int64_t index, R mean_value, R rstd_value, R var_value) const {
    store_if_wanted(mean, index, mean_value);
    store_if_wanted(rstd, index, rstd_value);
    store_if_wanted(var, index, var_value);
  }

  template <class R>
  __device__ PlaneMap<R> map(int64_t channel, R center, R center_low, R rstd_value) const {
    const R gain = load_param<R>(weight, params, channel, 1);
    const R shift = load_param<R>(bias, params, channel) - center_low * rstd_value * gain;
    return PlaneMap<R>::of(center, rstd_value, gain, shift);
  }
};

template <class R>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    group_maps_kernel(const Tiling tiling, const MapRequest request, const Moments<R>* all_parts,
                      PlaneMap<R>* maps) {
  const Team<> team;
  const int64_t statistic = team.index();
  const bool spare = statistic >= tiling.statistics();
  const int64_t part_count = spare ? 0 : tiling.channels_per_group * tiling.chunks;
  const Moments<R>* parts = all_parts + statistic * part_count;

  const auto eps = static_cast<R>(request.eps);
  Array<Estimate<R>, 1> estimate;
  if (!spare) estimate[0].start_from(parts[0].mean);
  refine(estimate, team, static_cast<R>(tiling.values_per_group()), true, eps, [&] {
    Array<PowerSums<R>, 1> sums{};
    for (int64_t part = team.member(); part < part_count; part += team.size()) {
      const int count = tiling.packs_in(part % tiling.chunks) * tiling.values_per_pack;
      sums[0] += estimate[0].powers(parts[part], static_cast<R>(count));
    }
    return sums;
  });
  if (spare) return;

  const Moments<R> moments = estimate[0].moments();
  const R rstd = moments.rstd(eps);
  if (team.member() == 0) {
    request.store_statistics(statistic, moments.mean, rstd, moments.variance());
  }
  const int64_t first_channel = statistic % tiling.groups * tiling.channels_per_group;
  for (int64_t c = team.member(); c < tiling.channels_per_group; c += team.size()) {
    maps[statistic * tiling.channels_per_group + c] =
        request.map(first_channel + c, moments.mean, moments.mean_low, rstd);
  }
}

template <class R>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    running_maps_kernel(const BatchForward p, const MapRequest request, PlaneMap<R>* maps) {
  const int64_t channel = Team<>().index();
  if (channel >= p.shape.channels) return;
  const R mean = load_param<R>(p.running_mean, p.types.params, channel);
  const R var = load_param<R>(p.running_var, p.types.params, channel);
  const R rstd = 1 / sqrt(var + static_cast<R>(p.eps));
  request.store_statistics(channel, mean, rstd, var);
  maps[channel] = request.map(channel, mean, R(0), rstd);
}

template <class Access, class R = Real<typename Access::Element>>
__global__ void __launch_bounds__(kBlockSize, kMinBlocks)
    apply_maps_kernel(const Tiling tiling, const PlaneMap<R>* table, const void* input,
                      void* output) {
  using Packed = typename Access::Packed;
  const Chunk<Access> chunk(tiling);
  if (!chunk.has_pack()) return;
  const auto maps = chunk.entries(table);
  const auto load = [&](int64_t at) { return Packed::load(input, at); };
  chunk.for_each_pack(load, [&](int64_t at, const Packed& pack) {
    auto values = pack.values();
#pragma unroll
    for (int i = 0; i < Access::N; ++i) {
      values[i] = maps[i % Access::C](values[i]);
    }
    Packed::round(values).store(output, at);
  });
}

template <class Problem>
void normalize(const Problem& p, const Features& features, const Context& context) {
  with_type(p.types.data, [&](auto element) {
    using R = Real<decltype(element)>;
    with_access<decltype(element)>(features, {p.input, p.output}, [&](auto access) {
      using Access = decltype(access);
      const Tiling tiling = Tiling::of<Access>(features);
      auto* parts = allocate<Moments<R>>(context, tiling.planes() * tiling.chunks);
      auto* maps = allocate<PlaneMap<R>>(context, tiling.planes());
      launch(chunk_moments_kernel<Access>, tiling.chunk_grid(), context, tiling,
             static_cast<R>(p.eps), p.input, parts);
      launch(group_maps_kernel<R>, tiling.group_grid(), context, tiling, MapRequest::of(p), parts,
             maps);
      launch(apply_maps_kernel<Access>, tiling.chunk_grid(), context, tiling, maps, p.input,
             p.output);
    });
  });
}

}  // namespace

void apply_maps(DType type, const Features& features, const void* table, const void* input,
                void* output, const Context& context) {
  with_type(type, [&](auto element) {
    const auto* maps = static_cast<const PlaneMap<Real<decltype(element)>>*>(table);
    with_access<decltype(element)>(features, {input, output}, [&](auto access) {
      using Access = decltype(access);
      const Tiling tiling = Tiling::of<Access>(features);
      launch(apply_maps_kernel<Access>, tiling.chunk_grid(), context, tiling, maps, input, output);
    });
  });
}

void run(const GroupForward& p, const Context& context) {
  if (run_groups_as_rows(p, context)) return;
  normalize(p, Features::of_groups(p.shape, p.groups), context);
}

void run(const BatchForward& p, const Context& context) {
  const Features features = Features::of_batch(p.shape);
  if (p.training) return normalize(p, features, context);
  with_type(p.types.data, [&](auto element) {
    using R = Real<decltype(element)>;
    auto* maps = allocate<PlaneMap<R>>(context, p.shape.channels);
    launch(running_maps_kernel<R>, grid_of_teams(p.shape.channels, 1), context, p,
           MapRequest::of(p), maps);
    apply_maps(p.types.data, features, maps, p.input, p.output, context);
  });
}

}  // namespace normkernels::cuda
