"""sentence-transformers with its defaults, behind just enough HTTP to be timed like the others.

python benchmarks/reference_server.py embed|rerank FOLDER PORT
"""

import base64
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from sentence_transformers import CrossEncoder, SentenceTransformer


def main(task: str, folder: str, port: str) -> None:
    model = (SentenceTransformer if task == "embed" else CrossEncoder)(folder, device="cpu")

    def answer(request: dict[str, Any]) -> dict[str, Any]:
        if task == "embed":
            vectors = model.encode(request["input"])
            return {"data": [{"embedding": base64.b64encode(it.tobytes()).decode()} for it in vectors]}
        scores = model.predict([(request["query"], it) for it in request["documents"]])
        return {"results": [{"relevance_score": float(it)} for it in scores]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._send({})

        def do_POST(self) -> None:
            self._send(answer(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

        def _send(self, document: dict[str, Any]) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
