"""Clients that stream one reply after another, with no retries."""

import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai


def client_of(outputs):
    trust = openai.DefaultHttpxClient(verify=ssl.create_default_context(cadata=outputs.get("caCertificate")))
    return openai.OpenAI(
        base_url=outputs["baseUrl"], api_key=outputs["apiKey"], http_client=trust, max_retries=0, timeout=240
    )


def stream(client, model, tokens):
    return client.completions.create(
        model=model, prompt="Once upon a time", max_tokens=tokens, stream=True, extra_body={"ignore_eos": True}
    )


@contextmanager
def streaming_clients(outputs, count, pause=0.1):
    """Gives a list of how each reply ended. Leaving the context fails unless every one was whole."""
    ends, stopping = [], threading.Event()

    def ask():
        with client_of(outputs) as client:
            while not stopping.wait(pause):
                ends.append(list(stream(client, outputs["modelName"], 8))[-1].choices[0].finish_reason)

    with ThreadPoolExecutor(count) as threads:
        clients = [threads.submit(ask) for _ in range(count)]
        try:
            yield ends
        finally:
            stopping.set()
            for client in clients:
                client.result()
    assert set(ends) == {"length"}
