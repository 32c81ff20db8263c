"""Renders the InferenceService and its cache claim. Nothing here is refused by Knative as Kubeflow ships it."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

from inferstack.cluster.names import REVISION_LABEL, Manifest, dig, object_name, owner_labels
from inferstack.cluster.pod import NO_SIDECAR, Resources, http_probe, pod_spec, pulled_with, secret_variables, variables
from inferstack.delivery.inline import ENTRYPOINT, gateway_variables
from inferstack.engines import find_engine
from inferstack.engines.launch import launch_of, require_small, with_origin
from inferstack.engines.run import runs_of
from inferstack.inference_service.kinds import CONTAINER, MODE_ANNOTATION, PORT
from inferstack.inference_service.settings import Mode, ServiceSettings
from inferstack.inference_service.sizing import Size, size_of
from inferstack.models.facts import ModelFacts
from inferstack.plan import Plan
from inferstack.records import digest
from inferstack.spec import Spec
from inferstack_serving.launch import LAUNCH_VARIABLE, LaunchSpec, launches_json
from inferstack_serving.orders import ACCESS_FILE_VARIABLE, HOME_VARIABLE

# Knative's ceilings.
_LONGEST_REQUEST_SECONDS = 600
_MOST_CONCURRENCY = 1000
_PROBE_SECONDS = 2
_IMAGE_GROUP = 65532
_HUB_VARIABLE = "HF_ENDPOINT"
_ACCESS_VOLUME, _ACCESS_FOLDER, ACCESS_FILE = "access", "/etc/inferstack", "access.json"
# In Standard mode, a change of these replaces no pod.
_NOT_OF_THE_POD = (
    "minReplicas", "maxReplicas", "scaleMetric", "scaleTarget", "deploymentStrategy", "terminationGracePeriodSeconds",
)  # fmt: skip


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


def predictor_template(
    spec: Spec, facts: ModelFacts, plan: Plan, mode: Mode, has_channel: bool = False, sensitive: bool = False
) -> Manifest:
    """What is frozen: all of the predictor but the `Parts`. Without `has_channel`, the image may be of format 1."""
    size = size_of(spec, plan)
    program = find_engine(plan.engine).image.program
    launches = [
        with_origin(replace(launch_of(run, spec.auth, program), host="0.0.0.0", port=PORT), run.facts, sensitive)
        for run in runs_of(spec, facts, plan)
    ]
    launch = launches[0]
    scaling = {"minReplicas": spec.min_replicas, "maxReplicas": spec.max_replicas}
    pod = _pod(launches, size)
    if has_channel:
        _mount_access(pod, spec)
        if (block := spec.block_as(ServiceSettings)).is_inline:
            _deliver_gateway(pod["containers"][0], launch, block)
    return pod | scaling | (_knative(spec, plan, size) if mode == "knative" else _standard(launch))


def service_spec(template: Manifest, site: Site, parts: Parts) -> Manifest:
    predictor = deepcopy(template)
    container = predictor["containers"][0]
    container["image"] = parts.image
    container["env"] += variables({_HUB_VARIABLE: parts.hub_endpoint} if parts.hub_endpoint else {})
    container["env"] += secret_variables(parts.secret, parts.secret_keys)
    if parts.claim:
        predictor["volumes"][0] = {"name": "models", "persistentVolumeClaim": {"claimName": parts.claim}}
        predictor["securityContext"] = {"fsGroup": _IMAGE_GROUP}
    predictor |= pulled_with(parts.pull_secrets)
    if parts.node_labels and site.allows_selector:
        predictor["nodeSelector"] = dict(parts.node_labels)
    # Knative makes a revision of every change.
    pod = {key: value for key, value in predictor.items() if site.mode == "knative" or key not in _NOT_OF_THE_POD}
    # With a sidecar, Kubeflow's deny-all policy answers notebooks with 403. The API key guards the pod instead.
    predictor["labels"] = {**NO_SIDECAR, REVISION_LABEL: digest([pod, parts.pool_id])}
    predictor["annotations"] = {**NO_SIDECAR, **predictor.get("annotations", {})}
    return {"predictor": predictor}


def template_in(service_spec: Manifest) -> Manifest:
    """The inverse of `service_spec`."""
    added = ("labels", "annotations", "securityContext", "imagePullSecrets", "nodeSelector")
    predictor = deepcopy(service_spec["predictor"])
    annotations = {key: value for key, value in predictor["annotations"].items() if key not in NO_SIDECAR}
    container = predictor["containers"][0]
    del container["image"]
    container["env"] = [it for it in container["env"] if "value" in it and it["name"] != _HUB_VARIABLE]
    predictor["volumes"][0] = {"name": "models", "emptyDir": {}}
    template = {key: value for key, value in predictor.items() if key not in added}
    return template | ({"annotations": annotations} if annotations else {})


def access_secret_name(spec: Spec) -> str:
    return f"{object_name(spec.name)}-access"


def follows_keys(predictor: Manifest) -> bool:
    """Whether its gateway takes new keys while it runs."""
    return any(volume["name"] == _ACCESS_VOLUME for volume in predictor["volumes"])


def revision_of(service_spec: Manifest) -> str:
    return str(service_spec["predictor"].get("labels", {}).get(REVISION_LABEL, ""))


def cache_claim(spec: Spec, facts: ModelFacts) -> tuple[str, Manifest]:
    """Name and spec. Another model, size or class is another claim, so old weights never fill the volume."""
    block = spec.block_as(ServiceSettings)
    claim: Manifest = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{block.cache_gb}Gi"}}}
    if block.storage_class:
        claim["storageClassName"] = block.storage_class
    model = [facts.repo, facts.revision, facts.url, [file.name for file in facts.files]]
    return cache_claim_prefix(spec) + digest([model, claim], 6), claim


def cache_claim_prefix(spec: Spec) -> str:
    return f"{object_name(spec.name)}-models-"


def cache_claim_in(service: Manifest) -> str | None:
    claims = (dig(volume, "persistentVolumeClaim", "claimName") for volume in service["spec"]["predictor"]["volumes"])
    return next(filter(None, claims), None)


def _pod(launches: Sequence[LaunchSpec], size: Size) -> Manifest:
    memory = {"memory": f"{size.memory_mib}Mi"}
    disk = {"ephemeral-storage": f"{size.disk_mib}Mi"} if size.disk_mib else {}
    resources = Resources(
        requests={"cpu": f"{size.millicores_reserved}m", **memory, **disk},
        limits={"cpu": f"{size.millicores}m", **memory},
    )
    volumes = [{"name": "models", "emptyDir": {}}, {"name": "scratch", "emptyDir": {}}]
    return pod_spec(_container(launches, size), resources, volumes=volumes, automountServiceAccountToken=False)


def _mount_access(pod: Manifest, spec: Spec) -> None:
    container = pod["containers"][0]
    pod["volumes"].append({"name": _ACCESS_VOLUME, "secret": {"secretName": access_secret_name(spec)}})
    container["volumeMounts"].append({"name": _ACCESS_VOLUME, "mountPath": _ACCESS_FOLDER, "readOnly": True})
    # What was applied lives as long as the pod, and the Secret longer.
    container["env"] += variables({ACCESS_FILE_VARIABLE: f"{_ACCESS_FOLDER}/{ACCESS_FILE}", HOME_VARIABLE: "/tmp"})


def _deliver_gateway(container: Manifest, launch: LaunchSpec, block: ServiceSettings) -> None:
    """Does in the official image what images/llama-cpp would have built in."""
    inside = {"LD_LIBRARY_PATH": "/app", "HOME": "/tmp", **gateway_variables(f"{launch.cache_dir}/inferstack", block)}
    container["command"] = list(ENTRYPOINT)
    container["env"] += variables(inside)
    container["securityContext"] |= {"runAsUser": _IMAGE_GROUP, "runAsGroup": _IMAGE_GROUP}


def _container(launches: Sequence[LaunchSpec], size: Size) -> Manifest:
    launch = launches[0]
    return {
        "name": CONTAINER,
        "ports": [{"containerPort": PORT, "protocol": "TCP"}],
        "env": variables({LAUNCH_VARIABLE: require_small(launches_json(launches))}),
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
    return http_probe(path, PORT, period, failures, timeoutSeconds=min(period, 10))


def _knative(spec: Spec, plan: Plan, size: Size) -> Manifest:
    concurrency = min(sum(model.concurrency for model in plan.loaded), _MOST_CONCURRENCY)
    # Knative's own queue knows neither clients nor models: one of either could fill it. With 0 they wait in ours.
    is_shared = spec.has_callers or bool(spec.other_models)
    return {
        "containerConcurrency": 0 if is_shared else concurrency,
        "scaleMetric": "concurrency",
        "scaleTarget": concurrency,
        "timeout": _LONGEST_REQUEST_SECONDS,
        "annotations": {
            "serving.knative.dev/progress-deadline": f"{size.start_seconds}s",
            # Else Knative's proxies may close the request's body when a stream's first bytes come, and cut the stream.
            "features.knative.dev/http-full-duplex": "Enabled",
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
        "terminationGracePeriodSeconds": math.ceil(launch.linger_seconds + launch.drain_seconds) + 10,
    }
