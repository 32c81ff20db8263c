"""A stand-in for Civo's REST API, with the paths, fields and error codes of Civo's Go client."""

import uuid
from contextlib import contextmanager

from aiohttp import web

from tests.lab.kubelet_api import served

TOKEN = "civo-token-of-the-lab"
# A second key of the same account, and the key of an empty one.
SECOND_TOKEN, OTHER_TOKEN = "second-civo-token", "civo-token-of-another-account"
_PAGE = 2
_REGIONS = ("LON1", "FRA1")
_ALLOCATABLE = {
    "g4s.kube.small": ("920m", "1136Mi"),
    "g4s.kube.medium": ("1930m", "2672Mi"),
    "g4s.kube.large": ("3920m", "5949Mi"),
}


class _ApiError(Exception):
    """Its arguments are the status and Civo's code."""


class CivoCloud:
    """Every cluster in it is the lab's one control plane, and a pool's nodes join that. Both may be left out."""

    def __init__(self, kube=None, kubelet=None, account_id="ours"):
        self._account_id = account_id
        self._kube, self._kubelet, self._nodes = kube, kubelet, {}
        self.clusters, self.firewalls, self.networks = {}, {}, {}
        self.leaked_volumes = []
        # How often a firewall is still in use after its cluster has gone.
        self.firewall_refusals = 0

    @contextmanager
    def running(self):
        app = web.Application()
        app.router.add_route("*", "/v2/{path:.*}", self._handle)
        try:
            with served(app) as port:
                self.environment = {"CIVO_API_URL": f"http://127.0.0.1:{port}", "CIVO_TOKEN": TOKEN}
                yield self
        finally:
            for pool_id in list(self._nodes):
                self._remove_nodes(pool_id)

    def add_cluster(self, name, region="LON1", **fields):
        if any(cluster["name"] == name and cluster["region"] == region for cluster in self.clusters.values()):
            raise _ApiError(409, "database_kubernetes_cluster_duplicate")
        kubeconfig = self._kube.kubeconfig.read_text() if self._kube else ""
        cluster = {"id": str(uuid.uuid4()), "name": name, "region": region, "status": "ACTIVE", "tags": [], "pools": []}
        self.clusters[cluster["id"]] = cluster = cluster | {"kubeconfig": kubeconfig, **fields}
        return cluster

    def add_pool(self, cluster, size, count=1, labels=None, id=None):
        pool = {"id": id or str(uuid.uuid4()), "size": size, "count": int(count), "labels": labels}
        cluster["pools"].append(pool)
        if self._kubelet:
            cpu, memory = _ALLOCATABLE[size]
            names = (f"k3s-{pool['id'][:8]}-{index}" for index in range(pool["count"]))
            self._nodes[pool["id"]] = [self._kubelet.add_node(name, cpu, memory, labels) for name in names]
        return pool

    def pools(self):
        return [pool for cluster in self.clusters.values() for pool in cluster["pools"]]

    async def _handle(self, request):
        body = await request.json() if request.can_read_body else {}
        try:
            token = request.headers.get("Authorization", "").removeprefix("bearer ")
            if token not in (TOKEN, SECOND_TOKEN, OTHER_TOKEN):
                raise _ApiError(401, "authentication_failed")
            region = body.get("region") or request.query.get("region")
            if region not in _REGIONS:
                raise _ApiError(400, "region_unavailable")
            path = request.match_info["path"].removeprefix("kubernetes/").split("/")
            account = CivoCloud(account_id="another") if token == OTHER_TOKEN else self
            reply = account._route(request.method, path, region, body, int(request.query.get("page", 1)))
        except _ApiError as error:
            status, code = error.args
            return web.json_response({"code": code, "reason": code.replace("_", " ")}, status=status)
        return web.json_response({"result": "success"} if reply is None else reply)

    def _route(self, method, path, region, body, page):
        def here(kind):
            return [item for item in getattr(self, kind).values() if item["region"] == region]

        def one(kind, wanted):
            for item in here(kind):
                if item["id"] == wanted:
                    return item
            raise _ApiError(404, f"database_{'kubernetes_cluster' if kind == 'clusters' else kind[:-1]}_not_found")

        match method, path:
            case "GET", ["regions"]:
                return [{"code": code} for code in _REGIONS]
            case "GET", ["accounts"]:
                return {"page": 1, "per_page": 20, "pages": 1, "items": [{"id": self._account_id}]}
            case "GET", ["clusters"]:
                listed = here("clusters")
                return {"page": page, "pages": -(-len(listed) // _PAGE), "items": listed[(page - 1) * _PAGE :][:_PAGE]}
            case "GET", [kind]:
                return here(kind)
            case "GET", [kind, wanted]:
                return one(kind, wanted)
            case "POST", ["clusters"]:
                return self._create_cluster(body, one("firewalls", body["instance_firewall"]))
            case "POST", ["clusters", wanted, "pools"]:
                self.add_pool(one("clusters", wanted), body["size"], body["count"], body["labels"], body["id"])
            case "POST", [kind]:
                item = {"id": str(uuid.uuid4()), **body}
                getattr(self, kind)[item["id"]] = item
                return item
            case "PUT", ["clusters", wanted, "pools", pool_id]:
                pool = next(it for it in one("clusters", wanted)["pools"] if it["id"] == pool_id)
                pool["count"] = body["count"]
                return pool
            case "DELETE", ["clusters", wanted, "pools", pool_id]:
                self.delete_pool(one("clusters", wanted), pool_id)
            case "DELETE", [kind, wanted]:
                self._delete(kind, one(kind, wanted))
            case _:
                raise _ApiError(405, "method_not_allowed")
        return None

    def _create_cluster(self, body, firewall):
        if firewall["network_id"] != body["network_id"]:
            raise _ApiError(400, "database_firewall_mismatch")
        places = {"network_id": body["network_id"], "firewall_id": firewall["id"]}
        cluster = self.add_cluster(body["name"], body["region"], tags=body["tags"].split(), **places)
        for pool in body["pools"]:
            # Labels on a cluster's own pool are ignored.
            self.add_pool(cluster, pool["size"], pool["count"])
        return cluster

    def delete_pool(self, cluster, pool_id):
        if all(pool["id"] != pool_id for pool in cluster["pools"]):
            raise _ApiError(404, "database_cluster_pool_not_found")
        cluster["pools"] = [pool for pool in cluster["pools"] if pool["id"] != pool_id]
        self._remove_nodes(pool_id)

    def _delete(self, kind, item):
        users = (*self.clusters.values(), *self.firewalls.values())
        if any(item["id"] in (user.get("network_id"), user.get("firewall_id")) for user in users):
            raise _ApiError(409, f"database_{kind[:-1]}_inuse")
        if kind == "firewalls" and self.firewall_refusals:
            self.firewall_refusals -= 1
            raise _ApiError(409, "database_firewall_inuse")
        if kind == "clusters":
            self.leaked_volumes += self._kube.all("v1", "PersistentVolume") if self._kube else []
            for pool in item["pools"]:
                self._remove_nodes(pool["id"])
        del getattr(self, kind)[item["id"]]

    def _remove_nodes(self, pool_id):
        for node in self._nodes.pop(pool_id, ()):
            self._kube.remove(node)
