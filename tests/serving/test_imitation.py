"""The imitation engines refuse what the real gateway and engine refuse."""

import pytest
import requests

from tests.support.engine_replies import engine_reply
from tests.support.gateway import HELLO

SHORT = {"model": "tiny", "max_tokens": 1}


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/v1/models", None),
        ("GET", "/v1/nothing", None),
        ("POST", "/chat", {**SHORT, "messages": HELLO}),
        ("POST", "/v1/chat/completions", {**SHORT, "messages": HELLO}),
        ("POST", "/v1/chat/completions", {**SHORT, "prompt": "Hello"}),
        ("POST", "/v1/chat/completions", {**SHORT, "messages": HELLO, "model": "another"}),
        ("POST", "/v1/completions", {**SHORT, "prompt": "Hello"}),
        ("POST", "/v1/completions", {**SHORT, "messages": HELLO}),
    ],
)
def test_the_status_is_the_real_one(gateway, method, path, body):
    real = requests.request(method, gateway.url + path, json=body, headers=gateway.headers, timeout=60)
    status, imitated = engine_reply(method, path, body, "tiny")
    assert status == real.status_code
    assert imitated.keys() <= real.json().keys()
