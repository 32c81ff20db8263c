"""Asks a model for a few tokens, at a URL or through a tunnel to one of its pods."""

import warnings

import requests
from urllib3.exceptions import InsecureRequestWarning

from inferstack.cluster.client import Cluster
from inferstack.cluster.forward import forwarded
from inferstack.cluster.names import Manifest
from inferstack.cluster.waiting import Waiting
from inferstack.web import Bearer, json_of

_TIMEOUT = (5, 60)


def silence_at(session: requests.Session, url: str, model: str, key: str | None) -> Waiting | None:
    """None once the model has answered. Raises `requests.RequestException`."""
    # Not a chat, which a base model would refuse.
    body = {"model": model, "prompt": "Hello,", "max_tokens": 4}
    reply = session.post(f"{url}/v1/completions", json=body, auth=Bearer(key), timeout=_TIMEOUT, allow_redirects=False)
    if reply.status_code == 200 and (json_of(reply) or {}).get("choices"):
        return None
    return Waiting(f"the model's first reply (status {reply.status_code}: {' '.join(reply.text[:160].split())})")


def silence_in(cluster: Cluster, pod: Manifest, scheme: str, port: int, model: str, key: str | None) -> Waiting | None:
    with forwarded(cluster, lambda: pod, port) as local, requests.Session() as session, warnings.catch_warnings():
        # The API server vouches for the tunnel's other end; a pod's certificate is self-signed.
        warnings.simplefilter("ignore", InsecureRequestWarning)
        session.trust_env = session.verify = False
        try:
            return silence_at(session, f"{scheme}://127.0.0.1:{local}", model, key)
        except requests.RequestException as error:
            return Waiting(f"the model's first reply ({type(error).__name__})")
