import pytest
from hypothesis import given
from hypothesis import strategies as st

from opforge.base.errors import ConfigError
from opforge.codegen.operators.schema import parse


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("f()->()", "f() -> ()"),
        (
            "f( Tensor  x ,\n float eps = 1e-5 ) -> (Tensor)",
            "f(Tensor x, float eps=1e-05) -> Tensor",
        ),
        ("f(float? p=2, Scalar s=2) -> int n", "f(float? p=2.0, Scalar s=2) -> (int n)"),
        ("f(int[2] size=3, int n=010) -> ()", "f(int[2] size=[3, 3], int n=10) -> ()"),
        ("f(str s='a,  ) -> (') -> str", 'f(str s="a,  ) -> (") -> str'),
        (
            "f.out(int n=1,*,Tensor(a!) out)->Tensor(a!)",
            "f.out(int n=1, *, Tensor(a!) out) -> Tensor(a!)",
        ),
    ],
)
def test_schemas_have_one_canonical_form(written, canonical):
    assert str(parse(written)) == canonical
    assert parse(canonical) == parse(written)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("f(Tensor x)", "NAME(ARGUMENTS) -> RESULTS"),
        ("ns::f() -> ()", "'namespace' key"),
        ("f(Tensr x) -> ()", "did you mean 'Tensor'"),
        ("f(double x) -> ()", "did you mean 'float'"),
        ("f(Tensor) -> ()", "needs a type and a name"),
        ("f(Tensor x,) -> ()", "cannot read ''"),
        ("f(int[][] x) -> ()", "cannot read 'int[][] x'"),
        ("f(int x, int x) -> ()", "two arguments are named 'x'"),
        ("f(int a=1, int b) -> ()", "'b' has no default"),
        ("f(int in) -> ()", "reserves 'in'"),
        ("f.default() -> ()", "reserves 'default'"),
        ("f(int(a!) x) -> ()", "on Tensor only"),
        ("f(Device[] x) -> ()", "use a list of"),
        ("f(Generator g) -> ()", "write 'Generator?'"),
        ("f(Tensor x=None) -> ()", "write 'Tensor? x=None'"),
        ("f(int[]? x=[1]) -> ()", "can only default to None"),
        ("f(int x=1.5) -> ()", "not a default that 'int x' can have"),
        ("f(int x=9223372036854775808) -> ()", "not a default"),
        ("f(float x=1e999) -> ()", "not a default"),
        ("f(bool x=true) -> ()", "not a default"),
        ("f(bool[2] x=[True]) -> ()", "not a default"),
        ('f(str x="a\\") -> ()', "not a default"),
        ("f() -> int n=1", "a result cannot have a default"),
    ],
)
def test_a_wrong_schema_is_explained(schema, message):
    with pytest.raises(ConfigError) as caught:
        parse(schema)
    assert message in str(caught.value)


_PIECES = [*"()[],*=?!'\" .-1x", "Tensor", "int", "float", "str", "None", "(a!)", "->"]


@given(st.lists(st.sampled_from(_PIECES), max_size=12).map("".join))
def test_any_text_is_refused_or_survives_a_round_trip(arguments):
    try:
        schema = parse(f"f({arguments}) -> ()")
    except ConfigError:
        return
    assert parse(str(schema)) == schema
