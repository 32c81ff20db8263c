"""The Pulumi resources of an InferenceService. Target `civo` adds a pool, and then uses the same."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from inferstack.cluster.client import Cluster
from inferstack.cluster.connection import Connection
from inferstack.cluster.image import image_needs, pull_secrets
from inferstack.cluster.names import Manifest, condition, dig, object_name
from inferstack.cluster.placed import Placed
from inferstack.cluster.placing import Placer, Readiness, key_variables, token_needs
from inferstack.contract.deployment import Deployment, Served
from inferstack.errors import InferstackError
from inferstack.inference_service import exposure, kinds, manifests
from inferstack.inference_service.manifests import Parts, Site
from inferstack.inference_service.room import Change, plan_rollout
from inferstack.inference_service.settings import ServiceSettings
from inferstack.inference_service.sizing import size_of
from inferstack.inference_service.survey import survey
from inferstack.inference_service.watch import InferenceServiceWatch
from inferstack_serving.keys import key_digest, key_digests
from inferstack_serving.orders import access_text

# So that Knative's and the kubelet's own verdicts, which say more, come first.
_WAIT_MARGIN_SECONDS = 120
_NO_WAIT = {"pulumi.com/skipAwait": "true"}


@dataclass(frozen=True)
class Placement:
    node_labels: pulumi.Input[Mapping[str, str]]
    # Set where the stack pays for these nodes.
    pool_id: pulumi.Input[str] | None = None
    # What must have run before the pods are waited for.
    after: Sequence[pulumi.Resource] = ()


def needs(deployment: Deployment) -> list[str]:
    """What stands in the way before any cluster is asked."""
    spec, facts = deployment.spec, deployment.facts
    block = spec.block_as(ServiceSettings)
    found = [] if spec.paused or block.is_inline else image_needs(block, spec.target)
    if facts.format != "gguf":
        found.append(f"model: {spec.model} has no GGUF file, and the image converts nothing. Name a GGUF repository.")
    found += token_needs(deployment)
    # A file system keeps some of the volume for itself.
    least = int((facts.weights_bytes or 0) * 1.1 / 2**30) + 1
    if 0 < block.cache_gb < least:
        found.append(f"{spec.target}.cacheGb: {block.cache_gb} is too small for this model. Use {least} or more.")
    return found


def ask_for(needs: Sequence[str]) -> None:
    if needs:
        raise InferstackError(
            "This stack needs more before it can be deployed:" + "".join(f"\n  - {it}" for it in needs)
        )


def surveyed(deployment: Deployment, connection: Connection) -> pulumi.Output[Site]:
    return connection.inspect(lambda cluster, namespace, mark: survey(cluster, namespace, mark, deployment.spec))


class InferenceService:
    # Set by `pause` and by `serve`.
    ready: Readiness

    def __init__(
        self,
        deployment: Deployment,
        connection: Connection,
        site: pulumi.Output[Site],
        after: Sequence[pulumi.Resource | Placed] = (),
    ) -> None:
        """Makes what outlasts a pause: the cache claim."""
        self._deployment, self._connection, self._site, self._after = deployment, connection, site, list(after)
        self._spec = deployment.spec
        self._placer = Placer(deployment, connection, site.apply(lambda it: it.namespace))
        self._block = self._spec.block_as(ServiceSettings)
        self._name = object_name(self._spec.name)
        self._size = size_of(self._spec, deployment.plan)
        self._claim_name, self._claim = None, None
        if self._block.cache_gb:
            self._claim_name, claim = manifests.cache_claim(self._spec, deployment.facts)
            # The name is a prefix: after a failed update, the claim of an earlier one may still be there.
            self._claim = self._apply(self._claim_name, "v1", "PersistentVolumeClaim", {"spec": claim}, None, _NO_WAIT)

    def locator(self) -> dict[str, Any]:
        return {**self._connection.locator(), "name": self._name, "minReplicas": self._spec.min_replicas}

    def pause(self) -> Served:
        self.ready = self._placer.await_pause(self._name, f"{kinds.SERVICE_LABEL}={self._name}")
        return Served(url=None, locator=self.locator())

    def serve(self, image: pulumi.Output[str], placement: Placement) -> Served:
        deployment = self._deployment
        follows_keys = manifests.follows_keys(deployment.launch["predictors"]["standard"])
        access = [self._access()] if follows_keys else []
        rendered = pulumi.Output.all(self._site, self._parts(image, placement, follows_keys)).apply(
            lambda it: manifests.service_spec(deployment.launch["predictors"][it[0].mode], *it)
        )
        revision = rendered.apply(manifests.revision_of)
        restart = self._connection.inspect(self._restart, self._site, revision, placement.node_labels)
        metadata = pulumi.Output.all(self._site, deployment.id, restart).apply(lambda it: self._metadata(*it))
        manifest = {"apiVersion": kinds.INFERENCE_SERVICES.api_version, "kind": "InferenceService"}
        service = self._connection.apply(
            f"{deployment.name}-service",
            {**manifest, "metadata": metadata, "spec": deployment.guarded(rendered)},
            [*self._after, *placement.after, *access],
            replace_on_changes=[f'metadata.annotations["{kinds.RESTART_ANNOTATION}"]'],
            delete_before_replace=True,
        )
        options = {
            "revision": revision,
            "mode": self._site.apply(lambda site: site.mode),
            "minReplicas": self._spec.min_replicas,
            "poolLabels": None if placement.pool_id is None else placement.node_labels,
        }
        # A Deployment replaces its pods one after another.
        timeout = self._size.start_seconds * max(self._spec.min_replicas, 1) + _WAIT_MARGIN_SECONDS
        self.ready = self._placer.await_reply(
            service, InferenceServiceWatch, options, timeout, deployment.keys, has_channel=follows_keys
        )
        found = pulumi.Output.unsecret(self.ready.found)
        url = self._expose(found["revision"]) if self._block.expose.domain else found["url"]
        predict_url = url.apply(lambda root: f"{root}/v1/models/{self._spec.name}:predict")
        return Served(url=url, predict_url=predict_url, locator=self.locator())

    def _access(self) -> Placed:
        """Under a fixed name, so that other keys make no new revision."""
        text: pulumi.Output[str] = pulumi.Output.all(dict(self._deployment.keys), self._deployment.control_key).apply(
            lambda it: access_text(key_digests(it[0]), key_digest(it[1]))
        )
        body: Manifest = {"stringData": {manifests.ACCESS_FILE: pulumi.Output.secret(text)}}
        name = manifests.access_secret_name(self._spec)
        return self._apply(f"{self._deployment.name}-access", "v1", "Secret", body, name)

    def _parts(self, image: pulumi.Output[str], placement: Placement, follows_keys: bool) -> pulumi.Output[Parts]:
        deployment = self._deployment
        values = ({} if follows_keys else key_variables(deployment)) | (
            {"HF_TOKEN": deployment.hf_token} if deployment.hf_token is not None else {}
        )
        # A new value is a new Secret with a new name, and so a new revision; the old pods keep theirs meanwhile.
        secret = self._apply(f"{self._name}-keys", "v1", "Secret", {"stringData": values}) if values else None
        inputs = pulumi.Output.all(
            image=image,
            secret=secret.object_name if secret else None,
            secret_keys=sorted(values),
            pull_secrets=pull_secrets(deployment, self._connection, self._block, self._after),
            claim=self._claim.object_name if self._claim else None,
            node_labels=placement.node_labels,
            pool_id=placement.pool_id,
            hub_endpoint=os.environ.get("HF_ENDPOINT") if deployment.facts.repo else None,
        )
        return pulumi.Output.unsecret(inputs).apply(lambda it: Parts(**it))

    def _restart(
        self,
        cluster: Cluster,
        _namespace: str,
        mark: str | None,
        site: Site,
        revision: str | None,
        node_labels: Mapping[str, str] | None,
    ) -> str:
        pod = self._deployment.launch["predictors"][site.mode]
        change = Change(self._spec, site, pod, revision, node_labels or {}, self._claim_name)
        rollout = plan_rollout(cluster, mark, change)
        if rollout.downtime:
            pulumi.log.warn(
                f"Downtime: {rollout.downtime}. The old pods stop first, and nothing answers until the new ones have "
                "loaded the model.",
                self._deployment.opts.parent,
            )
        return rollout.restart

    def _metadata(self, site: Site, mark: str, restart: str) -> Manifest:
        metadata = manifests.service_metadata(self._spec, site, mark)
        metadata["annotations"][kinds.RESTART_ANNOTATION] = restart
        return metadata

    def _expose(self, serving_revision: pulumi.Output[str]) -> pulumi.Output[str]:
        """Follows the revision that has answered, so that a failed update takes no traffic."""
        expose, name, prefix = self._block.expose, exposure.public_name(self._name), self._deployment.name
        spec = pulumi.Output.all(self._site, serving_revision).apply(
            lambda it: exposure.public_service(self._name, it[0].mode, it[1])
        )
        before = [self._apply(f"{prefix}-public", "v1", "Service", {"spec": spec}, name, _NO_WAIT)]
        if not expose.issuer:
            issuer = {"spec": exposure.issuer(self._name, expose)}
            before.append(self._apply(f"{prefix}-issuer", kinds.ISSUERS.api_version, "Issuer", issuer, name))
        annotations = {**exposure.ingress_annotations(self._name, expose), **_NO_WAIT}
        body = {"spec": exposure.ingress(self._name, expose)}
        ingress = self._apply(
            f"{prefix}-ingress", kinds.INGRESSES.api_version, "Ingress", body, name, annotations, before
        )
        self._connection.inspect(self._tell_of_certificate, ingress.id)
        return ingress.id.apply(lambda _: f"https://{expose.domain}")

    def _tell_of_certificate(self, cluster: Cluster, namespace: str, _mark: str | None, _ingress: str | None) -> None:
        name = exposure.public_name(self._name)
        if condition(cluster.peek(kinds.CERTIFICATES, namespace, name), "Ready").get("status") == "True":
            return
        entries = dig(cluster.peek(kinds.INGRESSES, namespace, name), "status", "loadBalancer", "ingress", default=[])
        address = ", ".join(entry.get("ip") or entry.get("hostname", "") for entry in entries)
        pulumi.log.warn(
            f"{self._block.expose.domain} has no certificate yet. It is issued once that name points at "
            f"{address or 'the ingress controller'}. Follow it with `kubectl get certificate -n {namespace} {name}`.",
            self._deployment.opts.parent,
        )

    def _apply(
        self,
        resource_name: str,
        api_version: str,
        kind: str,
        body: Manifest,
        name: str | None = None,
        annotations: Mapping[str, str] | None = None,
        after: Sequence[pulumi.Resource | Placed] = (),
    ) -> Placed:
        metadata = {key: value for key, value in {"name": name, "annotations": annotations}.items() if value}
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}
        return self._placer.place_as(resource_name, manifest, [*self._after, *after])
