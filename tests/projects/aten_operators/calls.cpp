// The test writes calls.inc, with a call of each operator in each of its spellings.
#include <torch/extension.h>

using at::Tensor;
using Tensors = std::vector<Tensor>;

// Each list has an entry for every argument.
struct Sample {
  std::vector<Tensors> tensors;
  std::vector<std::vector<int64_t>> integers;
  std::vector<double> reals;
  std::vector<std::string> texts;

  bool is_none(int i) const { return texts[i] == "None"; }
  at::Scalar scalar(int i) const {
    if (texts[i] == "bool") return integers[i][0] != 0;
    return texts[i] == "int" ? at::Scalar(integers[i][0]) : at::Scalar(reals[i]);
  }
};

void add(Tensors& all, const Tensor& tensor) { all.push_back(tensor); }
void add(Tensors& all, const Tensors& more) { all.insert(all.end(), more.begin(), more.end()); }
void add(Tensors& all, const at::Scalar& number) { all.push_back(at::full({}, number)); }
void add(Tensors& all, at::ScalarType type) { all.push_back(at::empty({0}, type)); }
template <class... Parts>
void add(Tensors& all, const std::tuple<Parts...>& parts) {
  std::apply([&](const auto&... part) { (add(all, part), ...); }, parts);
}

using Call = void (*)(Sample& s, Tensors& results);
const Call kCalls[] = {
#include "calls.inc"
};

PYBIND11_MODULE(calls, m) {
  m.def("call",
        [](int which, std::vector<Tensors> tensors, std::vector<std::vector<int64_t>> integers,
           std::vector<double> reals, std::vector<std::string> texts) {
          Sample sample{tensors, integers, reals, texts};
          Tensors results;
          kCalls[which](sample, results);
          return results;
        });
}
