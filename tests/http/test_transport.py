"""Connections, interim replies, proxies and certificates, against servers on loopback."""

import base64
import json
import logging
import select
import socket
import ssl
import sys
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from infer_cli import BadInput
from infer_cli.http.client import Client
from infer_cli.http.endpoint import Endpoint
from infer_cli.http.replies import CHAT
from infer_cli.http.transport import NoReply, proxy_for
from tests.rig.llm import stream
from tests.rig.serving import Server, until

FAR = "model.invalid"
"""A name that only the tests' proxy can find."""


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)


def ask(client, text="a", **how):
    reply = client.complete(CHAT, {"messages": [{"content": text}]}, **how)
    return reply.body["choices"][0]["message"]["content"] if reply.status == 200 else reply.status


def ask_once(url, *pinned, key=""):
    with closing(Client(Endpoint(url, key, "m", *pinned))) as client:
        return ask(client)


def keep_open(web):
    web.protocol_version, web.close_connection = "HTTP/1.1", False


def test_a_connection_is_kept_alive_reused_and_replaced_once_closed(llm):
    def reply(web, text):
        peers.append(web.client_address)
        web.protocol_version, web.close_connection = "HTTP/1.1", len(peers) == 2
        stream(web, text)
        served.append(web.connection)

    peers, served, llm.reply = [], [], reply
    with closing(Client(Endpoint(f"{llm.url}/v1", "", "m"))) as client:
        assert ask(client, on_chunk=lambda chunk: None) == "a"
        (kept,) = client._transport._pool.pool.queue
        assert kept.sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert ask(client) == "a"
        until(lambda: served[0].fileno() < 0)
        assert ask(client) == "a"
    assert peers[0] == peers[1] != peers[2]


@pytest.mark.parametrize("how", [{"stream": False}, {}, {"on_chunk": lambda chunk: None}])
@pytest.mark.parametrize("interim", [[100], [102], [103], [103, 100, 102, 199], [102] * 150])
def test_interim_replies_are_skipped(llm, interim, how):
    def reply(web, text):
        keep_open(web)
        peers.add(web.client_address)
        for status in interim:
            web.wfile.write(b"HTTP/1.1 %d Wait\r\nLink: </a>; rel=preload\r\n\r\n" % status)
        stream(web, text)

    peers, llm.reply = set(), reply
    with closing(Client(Endpoint(f"{llm.url}/v1", "", "m"))) as client:
        assert [ask(client, text, **how) for text in "abc"] == llm.prompts == list("abc")
    assert len(peers) == 1


@pytest.mark.parametrize("status", [101, 200, 202, 204, 504])
def test_a_reply_that_comes_late_never_answers_the_next_request(llm, status):
    def reply(web, text):
        keep_open(web)
        if text == "a":
            web.send(status)
            select.select([web.connection], [], [])  # until the next request, or a hang-up
        with suppress(OSError):
            stream(web, text)

    llm.reply = reply
    with closing(Client(Endpoint(f"{llm.url}/v1", "", "m"))) as client:
        assert isinstance(ask(client, "a"), int)
        assert ask(client, "b") == "b"


@pytest.mark.parametrize("how", [{}, {"on_chunk": lambda chunk: None}])
@pytest.mark.parametrize(
    "rest", [b"Content-Length: 99\r\n\r\n{}", b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n"]
)
def test_a_reply_shorter_than_promised_is_no_reply(llm, rest, how):
    llm.reply = lambda web, text: web.wfile.write(b"HTTP/1.1 200 OK\r\n" + rest)
    with pytest.raises(NoReply):
        ask(Client(Endpoint(f"{llm.url}/v1", "", "m")), **how)


def test_a_chunk_is_handed_on_before_the_stream_ends(llm):
    def reply(web, text):
        web.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for choice in ({"delta": {"content": "a"}}, {"finish_reason": "stop"}):
            web.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
            until(lambda: seen)

    seen, llm.reply = [], reply
    assert ask(Client(Endpoint(f"{llm.url}/v1", "", "m")), on_chunk=seen.append) == "a"


def test_a_key_in_the_query_is_sent_and_not_logged(llm, caplog):
    paths, llm.reply = [], lambda web, text: (paths.append(web.path), stream(web, text))
    caplog.set_level(logging.DEBUG)
    ask_once(f"{llm.url}/v1?key=secret-1234")
    assert paths == ["/v1/chat/completions?key=secret-1234"]
    assert ("POST /v1/chat" in caplog.text, "secret" in caplog.text) == (True, False)


def certificate_for(name):
    """It signs itself. The file beside it holds its key too."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    now, day, pem = datetime.now(UTC), timedelta(1), serialization.Encoding.PEM
    listed = x509.SubjectAlternativeName([x509.DNSName(name)])
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(listed, critical=False).sign(key, hashes.SHA256())
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    Path(f"{name}.pair").write_bytes(signed.public_bytes(pem) + key.private_bytes(pem, *plain))
    Path(f"{name}.pem").write_bytes(signed.public_bytes(pem))
    return signed.public_bytes(pem).decode()


def secure(server, name):
    certificate, accept = certificate_for(name), server.get_request
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{name}.pair")

    def secured():
        connection, peer = accept()
        return context.wrap_socket(connection, server_side=True), peer

    server.get_request = secured
    return certificate


def test_only_the_pinned_certificate_is_trusted(llm, monkeypatch):
    own, port = secure(llm, "localhost"), llm.server_port
    named, bare = f"https://localhost:{port}/v1", f"https://127.0.0.1:{port}/v1"
    assert ask_once(named, own) == ask_once(bare, own, True) == "a"
    monkeypatch.setenv("SSL_CERT_FILE", "localhost.pem")
    other = certificate_for("other")
    for url, *pinned in ((named, other), (named, other, True), (bare, own)):
        with pytest.raises(NoReply, match="CERTIFICATE_VERIFY_FAILED"):
            ask_once(url, *pinned)


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_authority_is_trusted_once_named(llm, monkeypatch, name):
    secure(llm, "localhost")
    with pytest.raises(NoReply, match="CERTIFICATE_VERIFY_FAILED"):
        ask_once(url := f"https://localhost:{llm.server_port}/v1")
    monkeypatch.setenv(name, "localhost.pem")
    assert ask_once(url) == "a"


def relay(near, port):
    with socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
        while True:
            for end in select.select([near, far], [], [])[0]:
                if not (block := end.recv(1 << 16)):
                    return
                (far if end is near else near).sendall(block)


class Tunnels(Server):
    """A proxy whose every tunnel leads to one port of this machine."""

    def __init__(self, port):
        super().__init__()
        self.port, self.seen = port, []
        self.RequestHandlerClass.do_CONNECT = lambda web: self.answer(web)

    def answer(self, web):
        self.seen.append((web.path, dict(web.headers)))
        web.wfile.write(b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 200 OK\r\n\r\n")
        relay(web.connection, self.port)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_gets_its_login_and_never_the_key(llm, monkeypatch, scheme):
    own, heard = secure(llm, FAR), []
    llm.reply = lambda web, text: (heard.append(dict(web.headers)), stream(web, text))
    with Tunnels(llm.server_port) as proxy:
        if scheme == "https":
            secure(proxy, "localhost")
            monkeypatch.setenv("SSL_CERT_FILE", "localhost.pem")
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:p%40ss@localhost:{proxy.server_port}")
        assert ask_once(f"https://{FAR}/v1", own, key="sk-secret") == "a"
    ((place, headers),) = proxy.seen
    assert (place, "secret" in str(headers)) == (f"{FAR}:443", False)
    assert headers["proxy-authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert (heard[0]["Authorization"], "proxy" in str(heard)) == ("Bearer sk-secret", False)


def test_plain_http_asks_the_proxy_for_the_whole_url(llm, monkeypatch):
    monkeypatch.setenv("http_proxy", llm.url.removeprefix("http://"))
    llm.reply = lambda web, text: stream(web, f"{web.headers['Host']} {web.path}")
    assert ask_once(f"http://{FAR}:81/v1?a=1") == f"{FAR}:81 http://{FAR}:81{CHAT}?a=1"


def test_a_socks_proxy_looks_the_name_up(llm, monkeypatch):
    def serve(near, *_):
        near.recv(99)
        near.sendall(b"\5\0")
        asked.append(near.recv(999))
        near.sendall(b"\5\0\0\1" + bytes(6))
        relay(near, llm.server_port)

    asked = []
    with Server() as proxy:
        proxy.RequestHandlerClass = serve
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_port}")
        assert ask_once(f"http://{FAR}/v1") == "a"
    assert FAR.encode() in asked[0]


@pytest.mark.parametrize(
    ("host", "exempt", "is_proxied"),
    [
        *((host, "", False) for host in ("localhost", "127.0.0.2", "[::1]", "0.0.0.0")),
        *(("a.corp.test", x, False) for x in ("*", "x, .CORP.test", "corp.test", "*.corp.test")),
        *(("a.corp.test", x, True) for x in ("", "rp.test", "corp.test:80", "fd00::/8", ",")),
        ("a.corp.test", "corp.test:443", False),
        ("10.1.2.3", "10.0.0.0/8", False),
        ("11.1.2.3", "10.0.0.0/8", True),
        ("[fd00::1]", "fd00::/8", False),
    ],
)
def test_who_is_behind_the_proxy(monkeypatch, host, exempt, is_proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert bool(proxy_for(f"https://{host}/v1")) == is_proxied


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ALL_PROXY", "socks5://127.0.0.1:9"),
        ("HTTPS_PROXY", "http://me:secret@127.0.0.1:port"),
        ("SSL_CERT_FILE", "absent.pem"),
    ],
)
def test_a_setting_that_cannot_work_is_named(monkeypatch, name, value):
    monkeypatch.setitem(sys.modules, "socks", None)
    monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=name) as caught:
        Client(Endpoint(f"https://{FAR}/v1", "", "m"))  # making one connects to nothing
    assert "secret" not in str(caught.value)
