#include <ATen/ATen.h>

at::Tensor twice(const at::Tensor& x) {
  TORCH_CHECK_VALUE(x.dim() == 1, "expected a vector, got ", x.sizes());
  at::Tensor result = at::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "twice", [&] {
    auto from = x.accessor<scalar_t, 1>(), to = result.accessor<scalar_t, 1>();
    for (int64_t i = 0; i < x.size(0); ++i) to[i] = 2 * from[i];
  });
  return result;
}
