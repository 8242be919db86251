"""How a released wheel gets from its site to a user's machine."""

import hashlib
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from harness import need, run
from opforge.release.hosting import download
from opforge.toolchain.front_end import FrontEnd

CONTENT = b"a wheel"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.send_response({"busy": 503, "moved": 302}.get(fault, 200))
        self.send_header("Content-Length", len(CONTENT))
        self.send_header("Location", f"ftp://127.0.0.1:{self.server.server_port}/demo.whl")
        self.end_headers()
        self.wfile.write(CONTENT[:2] if fault == "cut" else CONTENT)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(tmp_path):
    """Serves https, under a certificate that nobody trusts."""
    need("openssl")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.certificate, key = [], tmp_path / "site.pem", tmp_path / "site.key"
        run(
            *("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=site"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", server.certificate),
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(server.certificate, key)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(site, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    entry = {"file": "demo.whl", "index": "cpu", "sha256": hashlib.sha256(CONTENT).hexdigest()}

    def call(variable="PIP_CERT"):
        address, environ = (
            f"https://127.0.0.1:{site.server_port}",
            {variable: str(site.certificate)},
        )
        return download.wheel(address, "demo", entry, tmp_path, environ).read_bytes()

    return call


@pytest.mark.parametrize("variable", ["PIP_CERT", "REQUESTS_CA_BUNDLE"])
def test_it_trusts_the_certificates_that_pip_does(fetch, variable):
    with pytest.raises(download.DownloadError, match="CERTIFICATE_VERIFY_FAILED"):
        fetch("UNRELATED")
    assert fetch(variable) == CONTENT


@pytest.mark.parametrize("fault", ["busy", "cut"])
def test_it_tries_again(fetch, site, fault):
    site.faults.append(fault)
    assert fetch() == CONTENT


def test_no_redirect_leads_away_from_https(fetch, site):
    site.faults.append("moved")
    with pytest.raises(download.DownloadError, match="neither https nor"):
        fetch()


def test_pips_settings_come_from_its_command_line_and_its_files(tmp_path):
    (tmp_path / "pip.conf").write_text("[global]\ncert = a.pem\n[install]\nno-binary = demo\n")
    command = [sys.executable, "-m", "pip", "install", "--proxy=given", "demo"]
    pip = FrontEnd(command, tmp_path, {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}, tmp_path)
    assert [pip.pip_setting("cert"), pip.pip_setting("proxy")] == ["a.pem", "given"]
    assert pip.refuses_wheels_of("demo")
