"""A model hub and Ollama registry that serve the same files under any name, and an index.

The hub redirects to a file store at another address. What it signs is as reported in
pulsys-io/pulsys (redirect_range_pin_test.go) and huggingface/xet-core 897. Its routes and error
codes are those that huggingface_hub expects.
"""

import hashlib
import re
from urllib.parse import parse_qs, quote, unquote, urlencode, urlsplit

from tests.rig.serving import Server

COMMIT = "1" * 40
PAGE = 2
CHATML = (
    b"{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    b"<|im_start|>assistant\n"
)
CONFIG = b'{"model_format": "gguf", "model_family": "llama"}'


def _asked_for(request, data):
    start, end = map(int, re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"]).groups())
    return start, data[start : end + 1]


class Store(Server):
    """Serves a file at an address that the hub has signed."""

    def __init__(self, hub):
        self.hub, self.tokens = hub, set()
        self.period = 0
        """Adding to it makes every address expire."""
        super().__init__()

    def signed(self, name, only_range):
        policy = {"period": self.period} | ({"range": only_range} if only_range else {})
        return f"{self.url}/{quote(name)}?{urlencode(policy)}"

    def answer(self, request):
        url, asked = urlsplit(request.path), request.headers.get("Range")
        name, policy = unquote(url.path[1:]), parse_qs(url.query)
        self.tokens.update(request.headers.get_all("Authorization", ()))
        if policy["period"] != [str(self.period)] or request.command != "GET":
            return request.send(403, "AccessDenied")
        if policy.get("range", [asked]) != [asked]:
            return request.send(403, "Auth failed: invalid range")
        whole = self.hub.files[name]
        start, data = _asked_for(request, whole) if asked else (0, whole)
        self.hub.bytes_sent += len(data)
        if len(data) > 1:
            self.hub.served.append((name, start))
            if self.hub.fault(request, start, data):
                return None
        if not asked:
            return request.send(200, data)
        span = f"bytes {start}-{start + len(data) - 1}/{len(whole)}"
        return request.send(206, data, Content_Range=span)


class Hub(Server):
    def __init__(self, files):
        self.files, self.hashes = {}, {}
        for name, data in files.items():
            self.put(name, data)
        self.served, self.token, self.bytes_sent = [], None, 0
        self.unlicensed, self.repos = "hf_unlicensed", None
        """A token that works but may not read gated files; the only repositories, if not all."""
        self.fault = lambda request, start, data: False
        """Answers a request for bytes in the hub's place, by returning true."""
        self.wheels = None
        """A folder of them."""
        self.signs = lambda asked: asked
        """The only range that an address is good for, given the request's. None allows any."""
        self.resolved, self.revisions = 0, {}
        """How many addresses it has given; the revisions that are not at COMMIT."""
        self.store = Store(self)
        super().__init__()

    def __exit__(self, *_):
        super().__exit__()
        self.store.__exit__()

    def put(self, name, data):
        self.files[name], self.hashes[name] = data, hashlib.sha256(data).hexdigest()

    def answer(self, request):
        url = urlsplit(request.path)
        if url.path.startswith("/v2/library/"):
            return self.registry(request, *url.path.split("/")[4:])
        if url.path.startswith("/simple/"):
            return self.index(request, url.path.rpartition("/")[2])
        if url.path == "/api/models":
            return request.send(200, [{"id": repo} for repo in self.repos or ()])
        if "/revision/" in url.path:
            repo, revision = url.path.removeprefix("/api/models/").split("/revision/")
            if self.repos and repo not in self.repos:  # the hub never admits that to strangers
                status = 404 if "Authorization" in request.headers else 401
                return request.send(status, X_Error_Code="RepoNotFound")
            if revision == "absent" or "/" in revision:  # a slash in a name must come as %2F
                return request.send(404, X_Error_Code="RevisionNotFound")
            commit = self.revisions.get(unquote(revision), COMMIT)
            return request.send(200, {"sha": commit, "gated": "manual" if self.token else False})
        commits = "|".join([COMMIT, *self.revisions.values()])
        if re.search(f"/tree/({commits})$", url.path):
            return self.listing(request, url)
        name = unquote(re.split(f"/resolve/(?:{commits})/", url.path)[-1])
        if name not in self.files:
            return request.send(404)
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            known = request.headers.get("Authorization") == f"Bearer {self.unlicensed}"
            return request.send(403 if known else 401, X_Error_Code="GatedRepo")
        self.resolved += 1
        address = self.store.signed(name, self.signs(request.headers.get("Range")))
        return request.send(302, Location=address, X_Linked_Etag=f'"{self.hashes[name]}"')

    def index(self, request, name):
        """pip picks a project's own files out of the list."""
        if name:
            return request.send(200, (self.wheels / name).read_bytes())
        links = "".join(f'<a href="{file.name}"></a>' for file in self.wheels.glob("*.whl"))
        return request.send(200, links, Content_Type="text/html")

    def registry(self, request, kind, name):
        """Ollama's, where every tag is the file `ollama.gguf`."""
        parts = {"model": self.files.get("ollama.gguf", b"-"), "template": CHATML, "config": CONFIG}
        blobs = {f"sha256:{hashlib.sha256(data).hexdigest()}": data for data in parts.values()}
        if kind == "manifests":
            *layers, config = (
                {
                    "mediaType": f"application/vnd.ollama.image.{role}",
                    "digest": d,
                    "size": len(blobs[d]),
                }
                for role, d in zip(parts, blobs, strict=True)
            )
            return request.send(200, {"schemaVersion": 2, "config": config, "layers": layers})
        if "Range" in request.headers:
            return request.send(206, _asked_for(request, blobs[name])[1])
        whole = {"Content_Length": len(blobs[name])} if request.command == "HEAD" else {}
        return request.send(200, Location=self.url + request.path, **whole)

    def listing(self, request, url):
        first = int(parse_qs(url.query).get("from", [0])[0])
        entries = [
            {"type": "file", "path": name, "size": len(data), "lfs": {"oid": self.hashes[name]}}
            for name, data in self.files.items()
        ]
        following = f'<{self.url}{url.path}?from={first + PAGE}>; rel="next"'
        more = {"Link": following} if first + PAGE < len(entries) else {}
        request.send(200, entries[first : first + PAGE], **more)
