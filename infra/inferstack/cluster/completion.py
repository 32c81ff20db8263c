"""Asks the probe's questions through a tunnel to one pod."""

from inferstack.cluster.client import Cluster
from inferstack.cluster.forward import forwarded
from inferstack.cluster.names import Manifest
from inferstack.cluster.waiting import Failed, Waiting
from inferstack.probe import Exposed, NotYet, Probe


def silence_in(cluster: Cluster, pod: Manifest, scheme: str, port: int, probe: Probe) -> Waiting | Failed | None:
    """None once the model has answered."""
    with forwarded(cluster, lambda: pod, port) as local:
        try:
            probe.prove_on_loopback(f"{scheme}://127.0.0.1:{local}")
        except NotYet as answer:
            return Waiting(f"the model's reply ({answer})")
        except Exposed as error:
            return Failed(f"Pod {pod['metadata']['name']} is open: {error}.")
    return None
