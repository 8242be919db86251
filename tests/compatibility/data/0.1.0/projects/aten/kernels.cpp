#include <stored_aten/kernels.h>
#include <stored_aten/ops.h>

namespace stored_aten {

using Tensors = c10::List<std::optional<at::Tensor>>;

std::tuple<int64_t, std::string> cpu::types(const at::Tensor&, const at::Scalar& number,
                                            c10::SymInt size, std::string_view text,
                                            at::ArrayRef<int64_t> sizes, const c10::List<bool>&,
                                            const Tensors&, std::array<bool, 2>, at::ScalarType,
                                            at::Device, at::Layout, at::MemoryFormat,
                                            at::OptionalArrayRef<int64_t>,
                                            std::optional<at::Generator>) {
  return {number.toLong() + size.expect_int() + sizes[0], std::string(text)};
}

std::tuple<int64_t, std::string> from_cpp(const at::Tensor& input) {
  return ops::types(input, 1, 20, "text", {300}, c10::List<bool>(), Tensors(), {true, false},
                    at::kHalf, at::kCPU, at::kStrided, at::MemoryFormat::Contiguous);
}

}  // namespace stored_aten
