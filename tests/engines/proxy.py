"""The hosts' nginx in front of each real engine."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil

from tests.rig.proxy import KEY
from tests.rig.serving import until

IDLE_SECONDS = 5  # after which llama.cpp and vLLM close a connection
WAVES, AT_ONCE = 10, 32


class BehindTheProxy:
    """Tests for a class that has an engine."""

    def test_no_request_fails_at_the_engines_idle_limit(self, served):
        """Each wave comes as the engine would close the connections of the wave before."""
        size = 20 if served.engine == "ollama" else 200  # its adapter keeps no connection open
        body = {"model": served.model, "prompt": "Hi", "max_tokens": 2, "temperature": 0}
        key, statuses = {"Authorization": f"Bearer {KEY}"}, Counter()
        web = httpx.Client(base_url=served.proxy.plain_url, headers=key, timeout=600)

        def ask(number):
            return web.post("/v1/completions", json=body | {"stream": number % 2 == 1}).status_code

        def open_to_the_engine():
            ends = (c for c in psutil.net_connections() if c.status == "ESTABLISHED")
            return [c for c in ends if c.raddr == ("127.0.0.1", served.port)]

        with web, ThreadPoolExecutor(AT_ONCE) as pool:
            for wave in range(WAVES):
                time.sleep(bool(wave) * (IDLE_SECONDS - 0.01 * wave))
                statuses.update(pool.map(ask, range(size)))
            assert statuses == {200: WAVES * size}
            # Whether a wave meets that moment is luck. A kept connection would now be there.
            until(lambda: not open_to_the_engine(), IDLE_SECONDS - 2)

    def test_the_engines_own_key_opens_only_the_loopback_port(self, served):
        def status(url, key):
            ways = ({"Authorization": f"Bearer {key}"}, {"X-Api-Key": key})
            trust = served.proxy.trust
            return [
                httpx.get(f"{url}/v1/models", headers=h, verify=trust).status_code for h in ways
            ]

        assert status(served.proxy.tls_url, KEY) == [200, 200]
        assert status(served.proxy.tls_url, served.engine_key) == [401, 401]
        assert status(served.proxy.plain_url, served.engine_key) == [200, 401]
