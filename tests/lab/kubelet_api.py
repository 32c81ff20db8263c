"""The two routes of a kubelet that the API server passes requests on to: logs and port forwarding."""

import asyncio
import ssl
import threading
from contextlib import contextmanager, suppress

from aiohttp import web

from tests.support.ports import free_port


@contextmanager
def served(app, tls=None):
    """Runs an aiohttp application in a thread, and gives its loopback port."""
    loop, port = asyncio.new_event_loop(), free_port()
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield port
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def kubelet_api(kube, find_pod):
    async def logs(request):
        text = await asyncio.to_thread(find_pod(request.match_info["namespace"], request.match_info["pod"]).log)
        lines = text.splitlines()[-int(request.query.get("tailLines", 10**6)) :]
        return web.Response(text="".join(f"{line}\n" for line in lines))

    async def forward(request):
        port, pod = int(request.query["port"]), find_pod(request.match_info["namespace"], request.match_info["pod"])
        tunnel = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await tunnel.prepare(request)
        # Each message starts with its channel: 0 for data, 1 for errors. The first of each names the port.
        for channel in (b"\0", b"\1"):
            await tunnel.send_bytes(channel + port.to_bytes(2, "little"))
        reader, writer = await asyncio.open_connection(sock=await asyncio.to_thread(pod.connect, port))

        async def send_back():
            with suppress(ConnectionError):
                while data := await reader.read(2**15):
                    await tunnel.send_bytes(b"\0" + data)
            await tunnel.close()

        replies = asyncio.create_task(send_back())
        async for message in tunnel:
            writer.write(message.data[1:])
        replies.cancel()
        writer.close()
        return tunnel

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    app.router.add_route("*", "/portForward/{namespace}/{pod}", forward)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(kube.certificate, kube.key)
    return served(app, tls)
