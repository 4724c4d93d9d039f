import random
import threading

import pytest

from infer_cli import InferError, Options, make_plan
from infer_cli.errors import StepError
from infer_cli.hub import download, repos
from infer_cli.hub.repos import seconds_to_wait
from infer_cli.model_files.fetch import model_file
from infer_cli.reporting import Reporter
from tests.rig.hub import COMMIT, Hub
from tests.rig.serving import Server, until

DATA = random.Random(1).randbytes(10_500)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(download, "SMALLEST_RANGE", 1000)
    monkeypatch.setattr(repos, "PAUSES", (0, 0))
    with Hub({"a.md": b"a", "b.md": b"b", "m-Q4_0.gguf": DATA}) as running:
        yield running


def fetch(server, folder):
    files = repos.list_files(server.url, "o/r", repos.resolve(server.url, "o/r", "main"))
    (path,) = download.download(repos.select_gguf(files, "Q4_0"), folder, lambda done, total: None)
    assert list(folder.iterdir()) == [path]
    return path.read_bytes()


def test_ranges_are_fetched_side_by_side_and_only_once(server, tmp_path):
    together = threading.Barrier(10, timeout=60)  # the first request finds where the file is
    server.fault = lambda *_: len(server.served) > 1 and together.wait() and False
    assert fetch(server, tmp_path) == DATA
    assert fetch(server, tmp_path) == DATA
    assert len(server.served) == 11


def test_dropped_connections_and_server_errors_are_outlasted(server, tmp_path):
    def fault(request, start, data):
        if server.served.count(("m-Q4_0.gguf", start)) == 1:
            request.send(503)
        else:
            request.send(206, data[:400], Content_Length=len(data))
        return True

    server.fault = fault
    assert fetch(server, tmp_path) == DATA


def test_a_second_try_fetches_only_what_is_missing(server, tmp_path):
    def fault(request, start, data):
        if start == 7000:
            ledger = tmp_path / "m-Q4_0.gguf.ranges"
            until(lambda: ledger.exists() and len(ledger.read_text().splitlines()) == 10)
            request.send(403)
        return start == 7000

    server.fault = fault
    with pytest.raises(StepError, match="HTTP 403"):
        fetch(server, tmp_path)
    server.fault, server.served = lambda *_: False, []
    assert fetch(server, tmp_path) == DATA
    assert server.served == [("m-Q4_0.gguf", 7000)]


def test_wrong_bytes_never_take_the_files_name(server, tmp_path):
    server.files["m-Q4_0.gguf"] = DATA[:-1] + b"!"
    with pytest.raises(StepError, match="does not match the hash"):
        fetch(server, tmp_path)
    assert list(tmp_path.iterdir()) == []


def chosen(quant, *paths):
    return [
        file.path for file in repos.select_gguf([repos.HubFile(p, "", 0, "") for p in paths], quant)
    ]


def test_the_exact_quantisation_is_chosen_with_all_its_parts():
    assert chosen("Q4_0", "m-Q4_0_4_8.gguf", "m-IQ4_0.gguf", "m.q4_0.gguf") == ["m.q4_0.gguf"]
    parts = [f"Q8_0/m-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2)]
    assert chosen("Q8_0", *reversed(parts)) == parts
    with pytest.raises(StepError, match=r"lacks .*00002-of-00002"):
        chosen("Q8_0", parts[0])
    with pytest.raises(StepError, match="no Q4_0"):
        chosen("Q4_0", *parts)


def test_a_local_model_is_cached_and_then_needs_no_hub(server, monkeypatch):
    options = Options(model="r1-distill-8b", local=True)
    with pytest.raises(InferError, match="HF_ENDPOINT"):
        model_file(make_plan(options, local_memory_gib=64), Reporter())
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    plan = make_plan(options, local_memory_gib=64)
    assert model_file(plan, Reporter()).read_bytes() == DATA
    server.answer = lambda request: request.send(500)
    assert model_file(plan, Reporter()).read_bytes() == DATA
    assert repos.resolve(server.url, "o/r", COMMIT) == COMMIT


def test_a_token_follows_redirects_within_the_hub_and_no_further():
    class Hop(Server):
        def __init__(self, routes):
            self.routes, self.tokens = routes, []
            super().__init__()

        def answer(self, request):
            self.tokens.append(request.headers.get("Authorization"))
            onward = self.routes.get(request.path)
            return request.send(307, Location=onward) if onward else request.send(200)

    with Hop({}) as store, Hop({"/a": "/b", "/b": f"{store.url}/c"}) as first:
        repos.open_url(f"{first.url}/a", "t").close()
    assert (first.tokens, store.tokens) == (["Bearer t", "Bearer t"], [None])


def test_thirty_parts_with_a_dot_before_the_quantisation():
    parts = [f"DeepSeek-R1-BF16/DeepSeek-R1.BF16-{n:05}-of-00030.gguf" for n in range(1, 31)]
    assert chosen("BF16", *sorted(parts, reverse=True)) == parts


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"resolvers";r=0;t=281'}, 281),
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "9999"}, 300),
        ({}, 60),
    ],
)
def test_a_rate_limit_is_waited_out_for_as_long_as_the_hub_says(headers, seconds):
    assert seconds_to_wait(headers) == seconds


class Front(Server):
    """Sends each request on to a file store, as the real hub does."""

    def __init__(self, store):
        self.store, self.asked = store, 0
        super().__init__()

    def answer(self, request):
        self.asked += 1
        request.send(302, Location=f"{self.store}?signature={self.asked}")


@pytest.mark.parametrize("expires", [False, True])
def test_the_hub_is_asked_once_for_each_file_and_again_if_its_address_expires(
    server, tmp_path, expires
):
    def refuse(request, start, data):
        if stale := expires and len(server.served) > 3 and request.path.endswith("=1"):
            request.send(403)
        return stale

    server.fault, (file,) = refuse, repos.find(server.url, "o/r", "main", "", "gguf", "Q4_0")[1]
    with Front(file.url) as front:
        (path,) = download.download([file._replace(url=front.url)], tmp_path, lambda *_: None)
    assert (path.read_bytes(), front.asked) == (DATA, 1 + expires)
