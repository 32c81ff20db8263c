"""Checks the key before any routing, words refusals, and counts requests."""

import time

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from inferstack_serving.control import Control
from inferstack_serving.gateway import Gateway
from inferstack_serving.metrics import Metrics
from inferstack_serving.orders import CONFIGURATION_ROUTE, STATE_ROUTE
from inferstack_serving.protocols import MESSAGES, Protocol, protocol_at
from inferstack_serving.refusal import Refusal

OPEN_PATHS = ("/health", "/health/live")
CALLER = "inferstack.caller"
_HUNG_UP = 499


class Front:
    def __init__(self, app: ASGIApp, gateway: Gateway, metrics: Metrics, control: Control | None) -> None:
        self._app, self._gateway, self._metrics, self._control = app, gateway, metrics, control
        self._for_browsers = CORSMiddleware(self._guarded, ["*"], ["*"], ["*"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        launch = self._gateway.launch
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif launch and launch.passthrough and launch.auth:
            await self._for_browsers(scope, receive, send)
        else:
            await self._guarded(scope, receive, send)

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status, first_byte = time.monotonic(), _HUNG_UP, 0.0

        async def noting(message: Message) -> None:
            nonlocal status, first_byte
            if message["type"] == "http.response.start":
                status, first_byte = message["status"], time.monotonic() - started
            await send(message)

        path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
        protocol, headers = protocol_at(path), Headers(scope=scope)
        try:
            if path in (STATE_ROUTE, CONFIGURATION_ROUTE) and self._control and self._control.is_open:
                if not self._control.admits(protocol.key(headers)):
                    raise Refusal(401, "This route takes the control key, and no client's.", "invalid_api_key")
            elif path not in OPEN_PATHS:
                scope[CALLER] = self._caller(protocol, headers)
                self._metrics.count_call(scope[CALLER])
            await self._app(scope, receive, noting)
        except Refusal as refusal:
            await JSONResponse(protocol.error(refusal), refusal.status, refusal.headers)(scope, receive, noting)
        except ClientDisconnect:
            pass
        if path not in OPEN_PATHS:
            route = getattr(scope.get("endpoint"), "__name__", "none")
            self._metrics.record(route, status, first_byte, time.monotonic() - started)

    def _caller(self, protocol: Protocol, headers: Headers) -> str:
        launch = self._gateway.launch
        if launch and not launch.auth:
            # Without a key, any web page could make its visitor's browser call a loopback endpoint.
            if "origin" in headers:
                raise Refusal(403, "An endpoint without a key takes no requests from web pages.")
            return "anyone"
        # A bare llama.cpp takes Anthropic's header on every route.
        caller = self._gateway.keys.caller((MESSAGES if launch and launch.passthrough else protocol).key(headers))
        if caller is None:
            message = "Send the endpoint's key as `Authorization: Bearer KEY`. It is the stack's apiKey output."
            raise Refusal(401, message, "invalid_api_key")
        return caller
