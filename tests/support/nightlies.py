"""Small wheels, and an index on loopback that is laid out like PyTorch's nightly one."""

import base64
import hashlib
import io
import threading
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


def commit_of(version):
    return hashlib.sha1(version.encode()).hexdigest()


def wheel(name, version, source="", requires=(), states=None):
    """The file name and the bytes of a wheel whose package runs `source` and states its version as torch does."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": f"from . import version\n__version__ = {states or version!r}\n{source}\n",
        f"{name}/version.py": f"git_version = {commit_of(version)!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {requirement}\n" for requirement in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl", data.getvalue()


def save(folder, *wheels):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in wheels:
        (folder / name).write_bytes(data)
    return folder


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


HANG_UP = Reply(0)


class Index:
    """`files` maps a file's name to its bytes, an HTTP status, a `Reply`, or a list of those for successive requests.

    A name such as `torch/` stands for that page, and None for its usual links.
    """

    def __init__(self, files, login=None, yanked=()):
        self.files, self.login, self.yanked, self.requests = dict(files), login, yanked, Counter()
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                reply = index.answer(unquote(self.path), self.headers.get("Authorization"))
                if reply is HANG_UP:
                    return
                self.send_response(reply.status)
                usual = {"Content-Type": "text/html", "Content-Length": len(reply.body)}
                for name, value in (usual | reply.headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(reply.body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/whl/nightly/cpu"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, authorization):
        if self.login and authorization != f"Basic {base64.b64encode(self.login.encode()).decode()}":
            return Reply(401)
        name = path.removeprefix("/whl/nightly/cpu/")
        self.requests[name] += 1
        found = self.files.get(name)
        if isinstance(found, list):
            found = found.pop(0) if len(found) > 1 else found[0]
        if found is None:
            return self._page(name)
        return found if isinstance(found, Reply) else Reply(found) if isinstance(found, int) else Reply(200, body=found)

    def _page(self, name):
        links = "".join(
            f'<a href="/whl/nightly/cpu/{quote(file)}"{" data-yanked=broken" * (file in self.yanked)}>{file}</a><br/>\n'
            for file in self.files
            if name == f"{file.partition('-')[0]}/"
        )
        page = f"<!DOCTYPE html>\n<html><body><h1>Links</h1>\n{links}</body></html>"
        return Reply(200, body=page.encode()) if links else Reply(404)
