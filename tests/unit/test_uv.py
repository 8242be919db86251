from opforge.toolchain import uv


def test_the_indexes_of_uv_toml_reach_pip(tmp_path):
    file = tmp_path / "uv.toml"
    file.write_text(
        '[[index]]\nurl = "https://own.example/simple"\ndefault = true\n'
        '[[index]]\nurl = "https://more.example"\n'
        '[[index]]\nurl = "https://pinned.example"\nexplicit = true\n'
    )
    environ = {"UV_CONFIG_FILE": str(file)}
    extra = {"PIP_EXTRA_INDEX_URL": "https://more.example"}
    assert uv.as_pip_variables(environ) == {"PIP_INDEX_URL": "https://own.example/simple"} | extra
    assert uv.as_pip_variables(environ | {"PIP_INDEX_URL": "https://pips.example"}) == extra
    assert uv.as_pip_variables(environ | {"UV_NO_CONFIG": "1"}) == {}
