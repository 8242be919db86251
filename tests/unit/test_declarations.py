"""Which code could tell that some of torch's declarations are left out."""

import pytest

from opforge.launcher.headers.declarations import identifiers_reaching, marked_words, statements
from opforge.launcher.headers.preprocessed import words_in

KEPT = """
namespace at { class Tensor { void load(); }; struct Type {}; int size(long); }
namespace torch { using namespace at; namespace jit { struct Graph; } }
namespace torch::autograd { struct Node {}; }
"""
HIDDEN = """
namespace torch { namespace data __attribute__((visibility("hidden"))) { int get(int); } }
namespace torch::jit { struct Graph { int nodes; }; void freeze(const char* text = "}"); }
namespace torch::autograd { void visit(Node node, Options options = {}, int depth = 0); }
namespace torch::script { using namespace autograd; }
namespace at { class Tensor; int size(int); struct Archive {}; void swap(Archive&, Archive&); }
namespace torch { using at::Tensor; enum Mode { kFast = 1, kSlow }; }
namespace std { template <> struct hash<at::Type> { int inner; }; }
inline void at::Tensor::load() {}
extern "C" { extern int verbosity; }
"""


def can_tell(code):
    ways = identifiers_reaching(
        [*statements(HIDDEN)], [*statements(KEPT)], words_in(f"{KEPT} swap")
    )
    return any(marked_words(code).issuperset(way.split()) for way in ways)


@pytest.mark.parametrize(
    "code",
    [
        "torch::data::get(1)",
        "using namespace torch::data; get(1)",
        "namespace d = torch::data; d::get(1)",
        "#define SCOPE data\ntorch::SCOPE::get(1)",
        "sizeof(torch::jit::Graph)",
        "visit(node)",
        "at::size(0)",
        "at::Archive archive",
        "auto f() -> Archive",
        "torch::kSlow",
        "std::unordered_set<at::Type>",
        "tensor.load()",
        "verbosity",
        "torch::script::Node",
    ],
)
def test_code_that_could(code):
    assert can_tell(code)


@pytest.mark.parametrize(
    "code",
    [
        "float* data = get(tensor)",
        "torch::Tensor tensor; tensor.size(0); other->size(1)",
        "struct Graph {}; freeze()",
        "swap(a, b)",
        "int nodes, inner, text, options, depth",
    ],
)
def test_code_that_could_not(code):
    assert not can_tell(code)
