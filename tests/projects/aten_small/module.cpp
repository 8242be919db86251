#include <torch/extension.h>

at::Tensor twice(const at::Tensor& x);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice, py::arg("x")); }
