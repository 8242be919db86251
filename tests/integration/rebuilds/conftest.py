import pytest

from harness import need


@pytest.fixture(params=["no cache", "ccache"])
def cache(request, monkeypatch):
    if request.param == "ccache":
        need("ccache")
    monkeypatch.setenv("USE_CCACHE", str(request.param == "ccache"))
