"""Day-two commands on Civo. The kubeconfig comes from Civo's API, so CIVO_TOKEN is all that they need."""

from functools import cached_property

from inferstack.cluster.access import Access, find_access
from inferstack.cluster.client import Cluster
from inferstack.contract.operations import Marked
from inferstack.errors import InferstackError
from inferstack.inference_service.operations import ServiceOperations
from inferstack.targets.civo.api import CLUSTERS, NETWORKS, Civo, Item
from inferstack.targets.civo.hardware import PRICES
from inferstack.targets.civo.marks import marked_pools, owner_in, owner_of
from inferstack.targets.civo.teardown import sweep


class CivoOperations(ServiceOperations):
    def access(self) -> Access:
        cluster = Civo(self.locator["region"]).get(f"{CLUSTERS}/{self.locator['clusterId']}")
        if not cluster or not cluster.get("kubeconfig"):
            raise InferstackError("This stack's cluster is gone from Civo. Run `pulumi refresh`, then `pulumi up`.")
        return find_access(cluster["kubeconfig"])

    def marked(self) -> list[Marked]:
        found = []
        for _, cluster in self._clusters:
            if owner := owner_of(cluster):
                own = [pool for pool in cluster.get("pools") or () if not pool.get("labels")]
                found.append(
                    Marked(
                        "cluster", cluster["id"], cluster["name"], owner, _usd_per_hour(own), cluster.get("created_at")
                    )
                )
            for pool, owner in marked_pools(cluster):
                name = f"{pool['count']} x {pool['size']} in {cluster['name']}"
                created = min(filter(None, (it.get("created_at") for it in pool.get("instances") or ())), default=None)
                found.append(Marked("node pool", pool["id"], name, owner, _usd_per_hour([pool]), created))
        return found

    def leftovers(self) -> set[str]:
        return {
            owner for civo in self._regions for it in civo.get(NETWORKS) or () if (owner := owner_in(it.get("label")))
        }

    def remove_leftovers(self, deployment_id: str) -> None:
        for civo in self._regions:
            sweep(deployment_id, {"region": civo.region})
        # A lost deployment in a cluster that it had found leaves its objects there.
        for _, cluster in self._clusters:
            if owner_of(cluster) != deployment_id and any(it == deployment_id for _, it in marked_pools(cluster)):
                inside = ServiceOperations({})
                inside.cluster = Cluster(find_access(cluster["kubeconfig"]))
                for item in (it for it in inside.marked() if it.deployment_id == deployment_id):
                    inside.remove(item)
                inside.remove_leftovers(deployment_id)

    def remove(self, item: Marked) -> None:
        for civo, cluster in self._clusters:
            if item.kind == "cluster" and cluster["id"] == item.id:
                civo.delete(f"{CLUSTERS}/{item.id}")
            elif item.kind == "node pool" and any(pool["id"] == item.id for pool, _ in marked_pools(cluster)):
                civo.delete(f"{CLUSTERS}/{cluster['id']}/pools/{item.id}")

    @cached_property
    def _regions(self) -> list[Civo]:
        """All of them: a failed first `up` leaves no record of its own."""
        return [Civo(region["code"]) for region in Civo(self.locator.get("region", "LON1")).get("/v2/regions")]

    @cached_property
    def _clusters(self) -> list[tuple[Civo, Item]]:
        return [(civo, cluster) for civo in self._regions for cluster in civo.clusters()]


def _usd_per_hour(pools: list[Item]) -> float | None:
    prices = {size: price.usd for size, price in PRICES.devices.items()}
    if not pools or any(pool["size"] not in prices for pool in pools):
        return None
    return float(sum(prices[pool["size"]] * pool["count"] for pool in pools))
