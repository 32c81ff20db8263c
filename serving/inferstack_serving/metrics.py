"""The gateway's own Prometheus series. The engine's are appended to them."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from inferstack_serving.admission import Admission
from inferstack_serving.gateway import Gateway
from inferstack_serving.protocols import Tokens

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "inferstack_requests", "Requests; 499 is a hang-up", ["route", "status"], registry=registry
        )
        self._duration, self._first_byte = (
            Histogram(name, text, ["route"], buckets=_SECONDS, registry=registry)
            for name, text in (
                ("inferstack_request_seconds", "Time to the end of an answered request"),
                ("inferstack_first_byte_seconds", "Time to the reply's start: for a stream, its first token"),
            )
        )
        self._calls = Counter("inferstack_calls", "Requests by the name of their key", ["caller"], registry=registry)
        self._tokens = Counter(
            "inferstack_tokens", "Tokens that the engine reported", ["caller", "model", "kind"], registry=registry
        )

        def queues() -> list[Admission]:
            return [runner.admission for runner in gateway.registry.runners]

        for name, text, read in (
            ("inferstack_ready", "1 while the engine can answer", lambda: gateway.ready),
            ("inferstack_busy_slots", "Replies being generated", lambda: sum(it.busy for it in queues())),
            ("inferstack_queued_requests", "Requests that wait for a slot", lambda: sum(it.waiting for it in queues())),
            ("inferstack_engine_restarts", "Times that the engine died", lambda: gateway.restarts),
        ):
            Gauge(name, text, registry=registry).set_function(read)

    def record(self, route: str, status: int, first_byte: float, duration: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:
            self._first_byte.labels(route).observe(first_byte)
            self._duration.labels(route).observe(duration)

    def count_call(self, caller: str) -> None:
        self._calls.labels(caller).inc()

    def count_tokens(self, caller: str, model: str, tokens: Tokens) -> None:
        for kind, count in tokens._asdict().items():
            self._tokens.labels(caller, model, kind).inc(count)

    async def exposition(self) -> bytes:
        engine = await self._gateway.engine_metrics()
        # vLLM describes its own process under the names that ours already has.
        lines = (line for line in engine.splitlines(keepends=True) if b"process_" not in line[:16])
        return generate_latest(self._registry) + b"".join(lines)
