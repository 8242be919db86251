#include <opforge/kernel.h>
#include <ruled/kernels.h>
#include <ruled/ops.h>

namespace ruled {

using opforge::Tensor;
using MaybeTensor = std::optional<Tensor>;
#ifdef TORCH_TARGET_VERSION
using Tensors = const std::vector<Tensor>&;
using Holes = std::vector<MaybeTensor>;
#else
using Tensors = at::ArrayRef<Tensor>;
using Holes = c10::List<MaybeTensor>;
#endif

Tensor cpu::product(const Tensor& input, const Tensor& other) {
  const opforge::Check check("product");
  check.same_device("other", other, input);
  check.type("other", other, input.scalar_type());
  check.shape("other", other, input.sizes());
  return check.dispatch<float, double, opforge::Half>("input", input, [&](auto zero) {
    using T = decltype(zero);
    const Tensor left = opforge::contiguous(input), right = opforge::contiguous(other);
    Tensor output = opforge::empty_like(input);
    for (int64_t i = 0; i < input.numel(); ++i) {
      output.mutable_data_ptr<T>()[i] = left.const_data_ptr<T>()[i] * right.const_data_ptr<T>()[i];
    }
    return output;
  });
}

#ifdef TORCH_TARGET_VERSION
using Text = const std::string&;
#else
using Text = std::string_view;
#endif

Tensor cpu::of_torch(const Tensor& input, const Tensor& other, Text how) {
  return how == "itself" ? input : ops::product(input, other);
}

Tensor cpu::allocate(const Tensor& like, int64_t count) {
  return opforge::empty(like, {count}, opforge::ScalarType::Byte);
}

Tensor cpu::copy(const Tensor& input, const Tensor& out) {
  opforge::Check("copy").contiguous("out", out);
  std::copy_n(input.const_data_ptr<float>(), input.numel(), out.mutable_data_ptr<float>());
  return out;
}

void cpu::spread(const Tensor& input, const Tensor& one, Tensors many, const MaybeTensor& maybe,
                 const std::optional<Holes>& some, const MaybeTensor& out) {
  std::vector<MaybeTensor> all{one, maybe, out};
  all.insert(all.end(), many.begin(), many.end());
  for (size_t i = 0; some && i < some->size(); ++i) all.push_back(MaybeTensor((*some)[i]));
  for (const MaybeTensor& tensor : all) {
    if (tensor) copy(input, *tensor);
  }
}

void spread_from_cpp(const Tensor& input, const Tensor& one) { ops::spread(input, one, {}); }

}  // namespace ruled
