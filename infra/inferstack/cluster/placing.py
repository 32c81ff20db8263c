"""Applies rendered manifests in a namespace, under the deployment's mark."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from inferstack.cluster.connection import Connection, Object
from inferstack.cluster.names import Manifest, object_name, owner_labels
from inferstack.contract.deployment import Deployment


@dataclass(frozen=True)
class Placer:
    deployment: Deployment
    connection: Connection
    # From the check of the prerequisites, so that nothing is made in a cluster that fails it.
    namespace: pulumi.Output[str]

    def place(self, role: str, manifest: Manifest, after: Sequence[pulumi.Resource] = (), **options: Any) -> Object:
        """Any field but `apiVersion` and `kind` may be an `Output`. Without a name, Pulumi makes one from `role`."""
        given = pulumi.Output.from_input(manifest.get("metadata", {}))
        labels = pulumi.Output.all(given, self.deployment.id).apply(
            lambda it: {**it[0].get("labels", {}), **owner_labels(it[1])}
        )
        metadata = given.apply(lambda it: {**it, "namespace": self.namespace, "labels": labels})
        return self.connection.apply(
            f"{object_name(self.deployment.name)}-{role}",
            manifest["apiVersion"],
            manifest["kind"],
            {**manifest, "metadata": metadata},
            depends_on=list(after),
            **options,
        )

    def hub_token(self) -> Object | None:
        """A new token is a new Secret with a new name, so what failed with the old one is started again."""
        if self.deployment.hf_token is None:
            return None
        secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"HF_TOKEN": self.deployment.hf_token}}
        return self.place("hub-token", secret)


def token_needs(deployment: Deployment) -> list[str]:
    if deployment.facts.gated and deployment.hf_token is None:
        return [
            f"hfToken: is needed, since {deployment.facts.repo} is gated. Set it with `pulumi config set --secret`."
        ]
    return []
