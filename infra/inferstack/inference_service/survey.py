"""Looks at a cluster before anything is made in it: its mode, what Knative allows, and what is missing."""

import json
import re
from collections.abc import Iterator

from inferstack.cluster.client import CLAIMS, CONFIG_MAPS, DEPLOYMENTS, SECRETS, SERVICES, Cluster, Kind, RefusedError
from inferstack.cluster.names import Manifest, dig, object_name
from inferstack.cluster.prerequisites import TUNNEL, Need, missing, require, taken
from inferstack.inference_service import kinds
from inferstack.inference_service.exposure import public_name
from inferstack.inference_service.manifests import Site
from inferstack.inference_service.settings import OLD_MODE_NAMES, Mode, ServiceSettings, mode_named
from inferstack.spec import Spec

_KSERVE_NAMESPACES = ("kserve", "kubeflow")
_STORAGE_CLASSES = Kind("storage.k8s.io/v1", "storageclasses")
_SELECTOR_FLAG = "kubernetes.podspec-nodeselector"
_CACHE_FLAGS = tuple(
    f"kubernetes.podspec-{name}" for name in ("persistent-volume-claim", "persistent-volume-write", "securitycontext")
)


def survey(cluster: Cluster, namespace: str, deployment_id: str | None, spec: Spec) -> Site:
    """Raises `InferstackError` with all that stands in the way."""
    block, name = spec.block_as(ServiceSettings), object_name(spec.name)
    live = cluster.peek(kinds.INFERENCE_SERVICES, namespace, name)
    live_name = dig(live, "metadata", "annotations", kinds.MODE_ANNOTATION, default="")
    mode = block.mode if block.mode != "auto" else mode_named(live_name) or _default_mode(cluster)
    features = dig(cluster.peek(CONFIG_MAPS, "knative-serving", "config-features"), "data", default={})
    off = {
        flag for flag in (_SELECTOR_FLAG, *_CACHE_FLAGS) if features.get(flag, "").lower() not in ("enabled", "allowed")
    }
    problems = [
        *missing(cluster, namespace, _needs(spec, mode), f"{spec.target}.namespace"),
        *taken(cluster, kinds.INFERENCE_SERVICES, namespace, name, deployment_id),
        *_mode_problems(spec, mode, off),
        *_reference_problems(cluster, namespace, spec),
    ]
    if block.expose.domain:
        for kind in (kinds.INGRESSES, SERVICES, kinds.ISSUERS):
            problems += taken(cluster, kind, namespace, public_name(name), deployment_id)
    require(cluster, problems)
    # The annotation cannot change later, so its spelling stays as it is through a KServe upgrade.
    mode_name = live_name if mode_named(live_name) == mode else _spelling(cluster, mode)
    return Site(namespace, mode, mode_name, mode == "standard" or _SELECTOR_FLAG not in off)


def _in_kserve_namespace(cluster: Cluster, kind: Kind, name: str) -> Manifest | None:
    return next(filter(None, (cluster.peek(kind, namespace, name) for namespace in _KSERVE_NAMESPACES)), None)


def _default_mode(cluster: Cluster) -> Mode:
    if not cluster.serves(kinds.REVISIONS):
        return "standard"
    config = _in_kserve_namespace(cluster, CONFIG_MAPS, "inferenceservice-config")
    try:
        deploy = json.loads(dig(config, "data", "deploy", default="{}"))
    except ValueError:
        deploy = {}
    return mode_named(dig(deploy, "defaultDeploymentMode", default="")) or "knative"


def _spelling(cluster: Cluster, mode: Mode) -> str:
    """0.15 silently ignores the new names. Later releases understand the old ones, but 0.16 can trip on them."""
    controller = _in_kserve_namespace(cluster, DEPLOYMENTS, "kserve-controller-manager")
    images = " ".join(item["image"] for item in dig(controller, "spec", "template", "spec", "containers", default=[]))
    version = re.search(r"kserve-controller:v(\d+)\.(\d+)", images)
    return mode.capitalize() if version and (int(version[1]), int(version[2])) >= (0, 16) else OLD_MODE_NAMES[mode]


def _needs(spec: Spec, mode: Mode) -> Iterator[Need]:
    block = spec.block_as(ServiceSettings)
    yield Need(kinds.INFERENCE_SERVICES, install="Install KServe 0.15 or later")
    yield from (Need(SECRETS), TUNNEL)
    if mode == "knative":
        yield Need(kinds.REVISIONS, ["get"], f"Install Knative Serving, or set {spec.target}.mode to standard")
    else:
        yield Need(DEPLOYMENTS, ["get"])
    if block.cache_gb:
        yield Need(CLAIMS)
    if block.expose.domain:
        yield from (Need(SERVICES), Need(kinds.INGRESSES))
        install = f"Install cert-manager, which {spec.target}.expose.domain needs"
        yield Need(kinds.ISSUERS, [], install) if block.expose.issuer else Need(kinds.ISSUERS, install=install)


def _mode_problems(spec: Spec, mode: Mode, flags_off: set[str]) -> Iterator[str]:
    block = spec.block_as(ServiceSettings)
    if mode == "standard":
        if spec.min_replicas == 0:
            yield f"minReplicas: 0 needs Knative mode. Set {spec.target}.mode to knative, or keep one replica."
        return
    wanted = {
        "cacheGb": _CACHE_FLAGS if block.cache_gb else (),
        "nodeSelector": (_SELECTOR_FLAG,) if block.wanted_nodes() else (),
    }
    for key, flags in wanted.items():
        if lacking := [flag for flag in flags if flag in flags_off]:
            yield (
                f"{spec.target}.{key}: Knative would refuse it. Set {', '.join(lacking)} to enabled in ConfigMap "
                f"knative-serving/config-features (you must be able to read it), or set {spec.target}.mode to standard."
            )


def _reference_problems(cluster: Cluster, namespace: str, spec: Spec) -> Iterator[str]:
    """Names that lead nowhere would leave a pod, a claim or an Ingress pending with no error."""
    block = spec.block_as(ServiceSettings)
    expose = block.expose
    references = (
        ("pullSecret", SECRETS, namespace, block.pull_secret, False),
        ("expose.issuer", kinds.CLUSTER_ISSUERS, None, expose.issuer, False),
        ("expose.ingressClass", kinds.INGRESS_CLASSES, None, expose.ingress_class, bool(expose.domain)),
        ("storageClass", _STORAGE_CLASSES, None, block.storage_class, bool(block.cache_gb)),
    )
    for key, kind, scope, name, needs_default in references:
        try:
            if name and cluster.get(kind, scope, name) is None:
                yield f"{spec.target}.{key}: {name} is not among the {kind.plural}. Create it, or name another."
            elif needs_default and not name and not any(map(_is_default, listed := cluster.items(kind))):
                names = ", ".join(item["metadata"]["name"] for item in listed)
                way_out = f"Set it to one of: {names}" if names else "Install one"
                yield f"{spec.target}.{key}: none of the {kind.plural} is the cluster's default. {way_out}."
        except RefusedError as refusal:
            if refusal.status != 403:
                raise


def _is_default(item: Manifest) -> bool:
    annotations = dig(item, "metadata", "annotations", default={})
    return any(key.endswith("/is-default-class") and value == "true" for key, value in annotations.items())
