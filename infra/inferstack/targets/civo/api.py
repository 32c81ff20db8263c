"""The little of Civo's REST API that Pulumi's provider does badly or not at all."""

import json
import os
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from inferstack.errors import InferstackError
from inferstack.web import Bearer

Item = dict[str, Any]
CLUSTERS = "/v2/kubernetes/clusters"
FIREWALLS = "/v2/firewalls"
NETWORKS = "/v2/networks"
TOKEN_NEED = "CIVO_TOKEN is not set, and ~/.civo.json has no current key. Export an API key from Civo's dashboard."


class CivoError(InferstackError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def find_token() -> str | None:
    """From where Pulumi's Civo provider takes it too."""
    if token := os.environ.get("CIVO_TOKEN", "").strip():
        return token
    try:
        config = json.loads((Path.home() / ".civo.json").read_text())
        return str(config["apikeys"][config["meta"]["current_apikey"]])
    except (OSError, ValueError, KeyError, TypeError):
        return None


class Civo:
    def __init__(self, region: str) -> None:
        token = find_token()
        if token is None:
            raise CivoError(TOKEN_NEED)
        self.region = region
        self._url = (os.environ.get("CIVO_API_URL") or "https://api.civo.com").rstrip("/")
        self._session = requests.Session()
        self._session.auth = Bearer(token, scheme="bearer")
        retry = Retry(3, backoff_factor=0.5, status_forcelist=(429, 502, 503, 504), raise_on_status=False)
        self._session.mount(self._url, HTTPAdapter(max_retries=retry))

    def clusters(self) -> list[Item]:
        found: list[Item] = []
        page = pages = 1
        while page <= pages:
            reply = self._call("GET", CLUSTERS, page=str(page))
            found += reply.get("items") or ()
            page, pages = page + 1, reply.get("pages") or 1
        return found

    def cluster_named(self, name: str) -> Item | None:
        """The provider's own lookup takes any unique part of a name, and reads only the first page."""
        return next((cluster for cluster in self.clusters() if cluster["name"] == name), None)

    def get(self, path: str) -> Any:
        """None if it does not exist."""
        return self._unless_gone("GET", path)

    def delete(self, path: str) -> None:
        reply = self._unless_gone("DELETE", path)
        if reply and reply.get("result") == "failed":
            raise CivoError(f"Civo could not delete {path}.", 409)

    def _unless_gone(self, method: str, path: str) -> Any:
        try:
            return self._call(method, path)
        except CivoError as error:
            if error.status != 404:
                raise
            return None

    def _call(self, method: str, path: str, **query: str) -> Any:
        try:
            reply = self._session.request(
                method, self._url + path, params={"region": self.region, **query}, timeout=(10, 60)
            )
            body = reply.json()
        except requests.RequestException as error:
            # The exception's own text can hold the header with the key.
            raise CivoError(f"Civo at {self._url} gave no usable answer ({type(error).__name__}). Try again.") from None
        if reply.ok:
            return body
        code, reason = (str(body.get(key, "")) if isinstance(body, dict) else "" for key in ("code", "reason"))
        advice = " Check CIVO_TOKEN." if reply.status_code in (401, 403) else ""
        status = 404 if code.endswith("_not_found") and not advice else reply.status_code
        raise CivoError(f"Civo answered {method} {path} with {reply.status_code} {code}: {reason}.{advice}", status)
