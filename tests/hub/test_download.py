import random
import socket
import struct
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
        running.token = "hf_secret"
        yield running
        assert running.store.tokens == set()


def listed(server):
    return repos.find(server.url, "o/r", "main", "hf_secret", "gguf", "Q4_0")[1]


def fetch(server, folder):
    (path,) = download.download(listed(server), folder, lambda done, total: None)
    assert list(folder.iterdir()) == [path]
    return path.read_bytes()


def test_ranges_are_fetched_side_by_side_and_only_once(server, tmp_path):
    together = threading.Barrier(11, timeout=60)
    server.fault = lambda *_: together.wait() and False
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
    with pytest.raises(StepError, match="file store answered HTTP 403"):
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
    options, server.token = Options(model="r1-distill-8b", local=True), None
    with pytest.raises(InferError, match="HF_ENDPOINT"):
        model_file(make_plan(options, local_memory_gib=64), Reporter())
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    plan = make_plan(options, local_memory_gib=64)
    assert model_file(plan, Reporter()).read_bytes() == DATA
    server.answer = lambda request: request.send(500)
    assert model_file(plan, Reporter()).read_bytes() == DATA
    assert repos.resolve(server.url, "o/r", COMMIT) == COMMIT


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_token_follows_redirects_within_the_hub_and_no_further(status):
    class Hop(Server):
        def __init__(self, routes):
            self.routes, self.tokens = routes, []
            super().__init__()

        def answer(self, request):
            self.tokens.append(request.headers.get("Authorization"))
            onward = self.routes.get(request.path)
            return request.send(status, Location=onward) if onward else request.send(200)

    with Hop({}) as store, Hop({"/a": "/b", "/b": f"{store.url}/c"}) as first:
        file = repos.HubFile("a", f"{first.url}/a", 1, "", "t")
        repos.open_range(file, 0, 1).close()
        assert repos.locate(file) == f"{store.url}/c"
    assert (first.tokens, store.tokens) == (["Bearer t"] * 4, [None])


def test_a_token_does_not_follow_a_listing_to_another_host():
    class Page(Server):
        def answer(self, request):
            self.token = request.headers.get("Authorization")
            link = f'<{other.url}/more>; rel="next"' if self is hub else ""
            request.send(200, [], Link=link)

    with Page() as hub, Page() as other:
        repos.list_files(hub.url, "o/r", COMMIT, "t")
    assert (hub.token, other.token) == ("Bearer t", None)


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


SIGNING = {
    "for any range": lambda asked: None,
    "for the range asked": lambda asked: asked,
    "for the range asked, and never for all": lambda asked: asked or "none",
}


@pytest.mark.parametrize(("signing", "asked"), [*zip(SIGNING, (1, 1, 12), strict=True)])
def test_the_hub_is_asked_once_unless_its_address_is_refused(server, tmp_path, signing, asked):
    server.signs = SIGNING[signing]
    assert (fetch(server, tmp_path), server.resolved) == (DATA, asked)


def test_an_expired_address_is_replaced_by_one_that_is_kept(server, tmp_path, monkeypatch):
    def expire(request, start, data):
        server.store.period += start == 3000

    monkeypatch.setattr(download, "CONNECTIONS", 1)
    server.fault = expire
    assert (fetch(server, tmp_path), server.resolved) == (DATA, 3)


@pytest.mark.parametrize("status", [403, 405, 501])
def test_a_mirror_that_refuses_head_is_asked_for_each_range(server, tmp_path, status):
    usual = server.answer
    server.answer = lambda r: r.send(status) if r.command == "HEAD" else usual(r)
    assert fetch(server, tmp_path) == DATA


def reset(request):
    request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    request.rfile.close()
    request.connection.close()


def test_resets_are_outlasted_while_each_connection_makes_progress(server, tmp_path, monkeypatch):
    written, write = set(), download._Transfer.write

    def fault(request, start, data):
        request.send(206, data[:100], Content_Length=len(data))
        until(lambda: start in written)
        reset(request)
        return True

    monkeypatch.setattr(download, "BLOCK", 100)
    monkeypatch.setattr(download._Transfer, "write", lambda *a: (write(*a), written.add(a[1])))
    server.fault = fault
    assert fetch(server, tmp_path) == DATA


@pytest.mark.parametrize("signing", SIGNING)
@pytest.mark.parametrize("seed", range(5))
def test_files_and_headers_come_whole_through_a_mixture_of_faults(
    server, tmp_path, monkeypatch, signing, seed
):
    chance = random.Random(seed)

    def fault(request, start, data):
        kind = chance.choice(["expire", "cut", "reset", "error", "refuse", *["none"] * 4])
        server.store.period += kind == "expire"
        if kind in ("cut", "reset"):
            request.send(206, data[: chance.randrange(len(data))], Content_Length=len(data))
        if kind == "reset":
            reset(request)
        if kind in ("error", "refuse"):
            request.send(503 if kind == "error" else 403)
        return kind not in ("expire", "none")

    monkeypatch.setattr(repos, "PAUSES", (0,) * 60)
    server.signs, server.fault = SIGNING[signing], fault
    assert fetch(server, tmp_path) == DATA
    (file,) = listed(server)
    for first in range(0, 12_000, 1500):
        assert repos.read_range(file, first, 2000) == DATA[first : first + 2000]


def test_a_server_that_ignores_ranges_serves_only_small_files(server, tmp_path, monkeypatch):
    server.fault = lambda request, *_: not request.send(200, DATA)
    assert repos.read_range(listed(server)[0], 5000, 10) == DATA[5000:5010]
    assert fetch(server, tmp_path / "small") == DATA
    monkeypatch.setattr(repos, "MOST_SKIPPED", 1000)
    with pytest.raises(StepError, match="does not serve byte ranges"):
        fetch(server, tmp_path / "large")
