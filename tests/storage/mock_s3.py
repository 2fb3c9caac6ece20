"""A bucket in memory, on loopback, for what a real server cannot be made to do: odd keys, refusals, slowness."""

import hashlib
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote
from xml.sax.saxutils import escape, unescape


class Request(NamedTuple):
    method: str
    path: str
    key_id: str | None
    region: str | None


class MockS3(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.refusals, self.requests, self.region = {}, {}, [], None
        self.before_answer = lambda request: None

    def handle_error(self, request, address):
        """Clients that time out hang up."""


@contextmanager
def running():
    with MockS3() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def etag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        signed = re.search(r"Credential=([^/]+)/\d+/([^/]+)", self.headers.get("Authorization", ""))
        request = Request(self.command, self.path, *(signed.groups() if signed else [None] * 2))
        server.requests.append(request)
        server.before_answer(request)
        path, _, query = self.path.partition("?")
        key = unquote(path[1:].partition("/")[2])
        if server.region and request.region != server.region:
            return self.refuse(301, "PermanentRedirect")
        if key in server.refusals:
            return self.refuse(403, *server.refusals[key])
        if self.command == "POST":  # ?delete
            key = unescape(re.search("<Key>(.*)</Key>", body.decode())[1])
            server.objects.pop(key, None)
            deleted = f"<Deleted><Key>{escape(key)}</Key></Deleted>"
            return self.answer(200, f"<DeleteResult>{deleted}</DeleteResult>".encode())
        if not key:
            return self.answer(200, self.listing({name: value for name, [value] in parse_qs(query).items()}))
        if source := self.headers.get("x-amz-copy-source"):
            if (data := server.objects.get(unquote(source).lstrip("/").partition("/")[2])) is None:
                return self.refuse(404, "NoSuchKey")
            server.objects[key] = data
            return self.answer(200, f"<CopyObjectResult><ETag>{etag(data)}</ETag></CopyObjectResult>".encode())
        if self.command == "PUT":
            server.objects[key] = body
            return self.answer(200, ETag=etag(body))
        if key not in server.objects:
            return self.refuse(404, "NoSuchKey")
        data = server.objects[key]
        headers = {"ETag": etag(data), "Last-Modified": "Wed, 21 Oct 2015 07:28:00 GMT"}
        if not (span := re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return self.answer(200, data, **headers)
        start, stop = int(span[1]), min(int(span[2]) + 1, len(data))
        if start >= stop:
            return self.refuse(416, "InvalidRange")
        self.answer(206, data[start:stop], **headers, **{"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}"})

    do_GET = do_PUT = do_HEAD = do_POST = serve

    def listing(self, query):
        encoded = "encoding-type" in query
        items = [
            f"<Contents><Key>{quote(key) if encoded else escape(key)}</Key><Size>{len(data)}</Size>"
            f"<ETag>{etag(data)}</ETag><LastModified>2015-10-21T07:28:00.000Z</LastModified></Contents>"
            for key, data in sorted(self.server.objects.items())
            if key.startswith(query.get("prefix", ""))
        ]
        encoding = "<EncodingType>url</EncodingType>" * encoded
        return f"<ListBucketResult>{encoding}{''.join(items)}</ListBucketResult>".encode()

    def refuse(self, status, code, message=""):
        self.answer(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        if self.server.region:
            self.send_header("x-amz-bucket-region", self.server.region)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        pass
