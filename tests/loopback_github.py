"""As much of GitHub as publishing needs, on loopback: a repository, its releases, and Pages.

The real gh talks to it. gh uses plain HTTP for the host github.localhost, and this is its proxy.
"""

import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from harness import run


class LoopbackGitHub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.repository, self.site = folder / "repository.git", f"{self.url}/pages/wheels"
        self.releases, self.downloads, self.refused_upload = {}, [], None
        self.is_private = self.seals_releases = False
        self.uploads_per_pause, self.uploads, self.pages_builds = None, 0, []
        run("git", "init", "--bare", self.repository)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    @property
    def variables(self):
        return {
            "GH_REPO": "github.localhost/owner/project",
            "GH_HOST": "github.localhost",
            "GH_TOKEN": "token",
            "GH_ENTERPRISE_TOKEN": "token",
            "GH_CONFIG_DIR": str(self.folder / "gh"),
            "GH_NO_UPDATE_NOTIFIER": "1",
            "GH_TELEMETRY": "0",
            **dict.fromkeys(("HTTP_PROXY", "http_proxy"), self.url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        }

    def push(self, root, tag=None):
        """Commit all that is in the folder, as a maintainer would."""
        git = ("git", "-C", root, "-c", "user.name=Test", "-c", "user.email=test@example.org")
        if not (root / ".git").exists():
            run(*git, "init", "--initial-branch=main")
            run(*git, "remote", "add", "origin", self.repository)
        run(*git, "add", "--all")
        run(*git, "commit", "--allow-empty", "--message", "Change")
        if tag:
            run(*git, "tag", "--annotate", "--message", tag, tag)
        run(*git, "push", "--tags", "origin", "HEAD")

    def git(self, *arguments):
        """The output, or None if it fails."""
        result = subprocess.run(["git", "-C", self.repository, *arguments], capture_output=True)
        return None if result.returncode else result.stdout

    def page(self, path):
        return self.git("cat-file", "blob", f"gh-pages:{path}")

    def describe(self, tag):
        base, release = f"{self.url}/release/{tag}", self.releases[tag]
        assets = [
            {
                "name": name,
                "url": f"{base}/asset/{quote(name)}",
                "browser_download_url": f"{base}/download/{quote(name)}",
            }
            for name in release["files"]
        ]
        links = {"url": base, "html_url": base, "upload_url": f"{base}/upload{{?name,label}}"}
        own = {"id": [*self.releases].index(tag), "tag_name": tag, "body": release.get("body")}
        return {"draft": release["draft"], "assets": assets, **own, **links}


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        github, address = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        match self.command, unquote(address.path).strip("/").split("/"):
            case "GET", ["pages", *parts]:
                path = "/".join(parts)
                self.send(github.page(path) or github.page(f"{path}/index.html"))
            case "POST", ["graphql"]:
                name = json.loads(body)["variables"]["tagName"]
                if re.search(r"\bref\(", body.decode()):
                    found = {"ref": {"id": name} if github.git("rev-parse", name) else None}
                elif name in github.releases:
                    its = github.describe(name)
                    found = {"release": {"databaseId": its["id"], "isDraft": its["draft"]}}
                else:
                    found = {"release": None}
                self.send({"data": {"repository": found}})
            case "GET", ["repos", _, _]:
                self.send({"private": github.is_private})
            case "POST", ["repos", _, _, "pages", "builds"]:
                github.pages_builds.append(github.git("rev-parse", "gh-pages"))
                self.send({"status": "queued"}, 201)
            case "GET" | "HEAD", ["repos", _, _, "releases", "tags", tag]:
                is_out = tag in github.releases and not github.releases[tag]["draft"]
                self.send(github.describe(tag) if is_out else None)
            case "GET" | "PATCH", ["repos", _, _, "releases", number]:
                tag = [*github.releases][int(number)]
                github.releases[tag] |= json.loads(body or "{}")
                self.send(github.describe(tag))
            case "POST", ["repos", _, _, "releases"]:
                wanted = json.loads(body)
                github.releases[wanted["tag_name"]] = wanted | {"files": {}}
                self.send(github.describe(wanted["tag_name"]))
            case "POST", ["release", tag, "upload"]:
                (name,), files = parse_qs(address.query)["name"], github.releases[tag]["files"]
                github.uploads += 1
                if github.uploads_per_pause and github.uploads > github.uploads_per_pause:
                    self.send({"message": "You have exceeded a secondary rate limit"}, 403)
                elif github.seals_releases and not github.releases[tag]["draft"]:
                    self.send({"message": "Cannot upload assets to an immutable release."}, 422)
                elif name in files or name == github.refused_upload:
                    self.send({"message": "Validation Failed"}, 422)
                else:
                    files[name] = body
                    self.send({"name": name})
            case "DELETE", ["release", tag, "asset", name]:
                del github.releases[tag]["files"][name]
                self.send({})
            case "GET" | "HEAD", ["release", tag, "download", name]:
                self.send({}, 302, Location=f"/release/{tag}/stored/{quote(name)}")
            case "GET" | "HEAD", ["release", tag, "stored", name]:
                github.downloads.append(name)
                self.send(github.releases[tag]["files"].get(name))
            case _:
                self.send(None)

    do_GET = do_HEAD = do_POST = do_PATCH = do_DELETE = answer

    def send(self, content, status=200, **headers):
        if content is None:
            content, status = {"message": "Not Found"}, 404
        kind = "application/json" if isinstance(content, dict) else "application/octet-stream"
        data = json.dumps(content).encode() if isinstance(content, dict) else content
        kind = "text/html" if data.startswith(b"<!DOCTYPE") else kind
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    def log_message(self, *_):
        pass
