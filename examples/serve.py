"""A small web service around a saved model: python examples/serve.py MODEL [PORT]

POST {"rows": [[...], ...]} with the rows of one source. The answer is {"predictions": [...]}.
"""

import json
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import fieldjax

MAX_ROWS = 256


def make_server(model: Any, port: int) -> ThreadingHTTPServer:
    """It starts to listen only once the model is warm, so no request waits for the compiler."""
    model.warm_up(max_rows=MAX_ROWS)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                rows = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["rows"]
                if len(rows) > MAX_ROWS:
                    raise ValueError(f"Send at most {MAX_ROWS} rows.")
                self.reply(HTTPStatus.OK, predictions=model.predict(rows, groups=0).tolist())
            except (KeyError, TypeError, ValueError) as error:
                self.reply(HTTPStatus.BAD_REQUEST, error=str(error))

        def reply(self, status: HTTPStatus, **content: Any) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    port = int(sys.argv[2]) if len(sys.argv) > 2 else 8000
    make_server(fieldjax.load(sys.argv[1]), port).serve_forever()
