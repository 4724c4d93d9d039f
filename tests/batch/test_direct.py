import socket
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from infer_cli.http.client import CHAT, Endpoint, NoReply
from infer_cli.http.direct import client_for
from tests.rig.llm import stream
from tests.rig.serving import until

BODY = {"messages": [{"content": "a"}]}


def test_a_connection_is_kept_alive_reused_and_replaced_once_closed(llm):
    def reply(web, text):
        peers.append(web.client_address)
        web.protocol_version, web.close_connection = "HTTP/1.1", len(peers) == 2
        stream(web, text)
        served.append(web.connection)

    peers, served, llm.reply = [], [], reply
    client = client_for(Endpoint(f"{llm.url}/v1", "", "m"))
    assert [client.complete(CHAT, BODY).status for _ in range(2)] == [200, 200]
    assert client._transport._idle[0].sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    until(lambda: served[0].fileno() < 0)
    assert client.complete(CHAT, BODY).status == 200
    assert peers[0] == peers[1] != peers[2]
    client.close()


def test_a_reply_shorter_than_promised_is_no_reply(llm):
    llm.reply = lambda web, text: web.send(200, "{}", Content_Length=99)
    with pytest.raises(NoReply):
        client_for(Endpoint(f"{llm.url}/v1", "", "m")).complete(CHAT, BODY)


def certificate_and_key():
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=a")
    now, day, pem = datetime.now(UTC), timedelta(1), serialization.Encoding.PEM
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return signed.public_bytes(pem).decode(), key.private_bytes(pem, *plain).decode()


def test_only_the_pinned_certificate_is_trusted(llm):
    own, key = certificate_and_key()
    Path("pair.pem").write_text(own + key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("pair.pem")
    accept = llm.get_request

    def secured():
        connection, peer = accept()
        return context.wrap_socket(connection, server_side=True), peer

    llm.get_request, url = secured, f"https://127.0.0.1:{llm.server_port}/v1"
    assert client_for(Endpoint(url, "", "m", own)).complete(CHAT, BODY).status == 200
    for pinned in (certificate_and_key()[0], None):
        with pytest.raises(NoReply, match="CERTIFICATE_VERIFY_FAILED"):
            client_for(Endpoint(url, "", "m", pinned)).complete(CHAT, BODY)


def test_a_proxy_is_used_when_one_is_set(llm, monkeypatch):
    monkeypatch.setenv("http_proxy", llm.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert (
        client_for(Endpoint("http://model.invalid/v1", "", "m")).complete(CHAT, BODY).status == 200
    )
    assert llm.prompts == ["a"]
