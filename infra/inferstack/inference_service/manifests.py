"""Renders the InferenceService and its cache claim. Nothing here is refused by Knative as Kubeflow ships it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from inferstack.cluster.names import REVISION_LABEL, Manifest, dig, digest, literal, object_name, owner_labels
from inferstack.engines import find_engine
from inferstack.engines.launch import launch_of
from inferstack.engines.run import sole_run
from inferstack.inference_service.kinds import CONTAINER, MODE_ANNOTATION, PORT
from inferstack.inference_service.settings import Mode, ServiceSettings
from inferstack.inference_service.sizing import Size, size_of
from inferstack.models.facts import ModelFacts
from inferstack.plan import Plan
from inferstack.spec import Spec
from inferstack_serving.launch import LAUNCH_VARIABLE, LaunchSpec

# Knative's ceilings.
_LONGEST_REQUEST_SECONDS = 600
_MOST_CONCURRENCY = 1000
_PROBE_SECONDS = 2
_IMAGE_GROUP = 65532
NO_SIDECAR = {"sidecar.istio.io/inject": "false"}


@dataclass(frozen=True)
class Site:
    """What was found in the cluster."""

    namespace: str
    mode: Mode
    # As this KServe spells the mode.
    mode_name: str
    allows_selector: bool = True


@dataclass(frozen=True)
class Parts:
    """What other resources contribute."""

    deployment_id: str
    image: str
    secret: str | None = None
    # The variables that the Secret holds.
    secret_keys: Sequence[str] = ()
    pull_secrets: Sequence[str] = ()
    claim: str | None = None
    node_labels: Mapping[str, str] = field(default_factory=dict)
    # A new pool needs new pods, even where no selector says so.
    pool_id: str | None = None
    hub_endpoint: str | None = None


def service_metadata(spec: Spec, site: Site, deployment_id: str) -> Manifest:
    visibility = "networking.knative.dev/visibility" if site.mode == "knative" else "networking.kserve.io/visibility"
    return {
        "name": object_name(spec.name),
        "namespace": site.namespace,
        "labels": {**owner_labels(deployment_id), visibility: "cluster-local"},
        "annotations": {MODE_ANNOTATION: site.mode_name},
    }


def service_spec(spec: Spec, facts: ModelFacts, plan: Plan, site: Site, parts: Parts) -> Manifest:
    size = size_of(spec, plan)
    program = find_engine(plan.engine).image.program
    launch = replace(launch_of(sole_run(spec, facts, plan), spec.auth, program), host="0.0.0.0", port=PORT)
    pod = _pod(launch, size, site, parts)
    scaling: Manifest = {"minReplicas": spec.min_replicas, "maxReplicas": spec.max_replicas}
    if site.mode == "knative":
        predictor = pod | scaling | _knative(spec, plan, size)
        # Knative makes a revision of every change.
        revision = digest([predictor, parts.pool_id])
    else:
        predictor = pod | scaling | _standard(launch)
        revision = digest([pod, parts.pool_id])
    # With a sidecar, Kubeflow's deny-all policy answers notebooks with 403. The API key guards the pod instead.
    predictor["labels"] = {**NO_SIDECAR, REVISION_LABEL: revision}
    predictor["annotations"] = {**NO_SIDECAR, **predictor.get("annotations", {})}
    return {"predictor": predictor}


def revision_of(service_spec: Manifest) -> str:
    return str(service_spec["predictor"].get("labels", {}).get(REVISION_LABEL, ""))


def cache_claim(spec: Spec, facts: ModelFacts) -> tuple[str, Manifest]:
    """Name and spec. Another model, size or class is another claim, so old weights never fill the volume."""
    block = spec.block_as(ServiceSettings)
    claim: Manifest = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{block.cache_gb}Gi"}}}
    if block.storage_class:
        claim["storageClassName"] = block.storage_class
    model = [facts.repo, facts.revision, facts.url, [file.name for file in facts.files]]
    return f"{object_name(spec.name)}-models-{digest([model, claim], 6)}", claim


def cache_claim_in(service: Manifest) -> str | None:
    claims = (dig(volume, "persistentVolumeClaim", "claimName") for volume in service["spec"]["predictor"]["volumes"])
    return next(filter(None, claims), None)


def _pod(launch: LaunchSpec, size: Size, site: Site, parts: Parts) -> Manifest:
    models = {"persistentVolumeClaim": {"claimName": parts.claim}} if parts.claim else {"emptyDir": {}}
    pod: Manifest = {
        "containers": [_container(launch, size, parts)],
        "volumes": [{"name": "models", **models}, {"name": "scratch", "emptyDir": {}}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    if parts.claim:
        pod["securityContext"] = {"fsGroup": _IMAGE_GROUP}
    if parts.pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in parts.pull_secrets]
    if parts.node_labels and site.allows_selector:
        pod["nodeSelector"] = dict(parts.node_labels)
    return pod


def _container(launch: LaunchSpec, size: Size, parts: Parts) -> Manifest:
    plain = {LAUNCH_VARIABLE: launch.to_json(), "HF_ENDPOINT": parts.hub_endpoint}
    variables: list[Manifest] = [{"name": name, "value": literal(value)} for name, value in plain.items() if value]
    variables += [
        {"name": key, "valueFrom": {"secretKeyRef": {"name": parts.secret, "key": key}}} for key in parts.secret_keys
    ]
    memory = {"memory": f"{size.memory_mib}Mi"}
    disk = {"ephemeral-storage": f"{size.disk_mib}Mi"} if size.disk_mib else {}
    return {
        "name": CONTAINER,
        "image": parts.image,
        "ports": [{"containerPort": PORT, "protocol": "TCP"}],
        "env": variables,
        "resources": {
            "requests": {"cpu": f"{size.millicores_reserved}m", **memory, **disk},
            "limits": {"cpu": f"{size.millicores}m", **memory},
        },
        "volumeMounts": [{"name": "models", "mountPath": launch.cache_dir}, {"name": "scratch", "mountPath": "/tmp"}],
        # /health passes only after a real completion.
        "startupProbe": _probe("/health", _PROBE_SECONDS, math.ceil(size.start_seconds / _PROBE_SECONDS)),
        "readinessProbe": _probe("/health", 5, 3),
        "livenessProbe": _probe("/health/live", 20, 6),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": True,
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _probe(path: str, period: int, failures: int) -> Manifest:
    # A pod at its CPU limit is slow to answer, and must not be killed for that.
    return {
        "httpGet": {"path": path, "port": PORT},
        "periodSeconds": period,
        "timeoutSeconds": min(period, 10),
        "failureThreshold": failures,
    }


def _knative(spec: Spec, plan: Plan, size: Size) -> Manifest:
    concurrency = min(plan.concurrency, _MOST_CONCURRENCY)
    return {
        "containerConcurrency": concurrency,
        "scaleMetric": "concurrency",
        "scaleTarget": concurrency,
        "timeout": _LONGEST_REQUEST_SECONDS,
        "annotations": {
            "serving.knative.dev/progress-deadline": f"{size.start_seconds}s",
            # Even a revision that scales to zero has to answer once before it takes over.
            "autoscaling.knative.dev/initial-scale": "1",
            "autoscaling.knative.dev/scale-down-delay": f"{spec.block_as(ServiceSettings).keep_warm_minutes * 60}s",
        },
    }


def _standard(launch: LaunchSpec) -> Manifest:
    return {
        "scaleMetric": "cpu",
        "scaleTarget": 80,
        "deploymentStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "terminationGracePeriodSeconds": math.ceil(launch.drain_seconds) + 10,
    }
