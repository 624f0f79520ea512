"""S3, against a small server on loopback whose role is limited to one folder of a bucket."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest

from reid.storage import local

FOLDER = "my caméras #1/a%20b/"
SCRIPT = """
import sys
from reid.storage import Mirror, local
folder, table = sys.argv[1:]
mirror = Mirror(folder)
mirror.pull({"model"})
(mirror.path / "model").mkdir()
for name in ("model/weights", "t.csv", "old"):
    (mirror.path / name).write_text(name)
mirror.push(mirror.path / "t.csv")
(mirror.path / "old").unlink()
mirror.push(mirror.path / "t.csv")
print((local(folder) / "model/weights").read_text(), local(table).read_text())
"""


class Bucket(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        url, objects = urlsplit(self.path), self.server.objects
        key, query = (
            unquote(url.path).removeprefix("/b").removeprefix("/"),
            parse_qs(url.query, True),
        )
        prefix, (status, content) = query.get("prefix", [""])[0], (200, b"")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not (key or prefix).startswith(FOLDER):
            status, content = 403, b"<Error><Code>AccessDenied</Code></Error>"
        elif not key:
            entries = (
                f"<Contents><Key>{escape(name)}</Key><Size>{len(data)}</Size></Contents>"
                for name, data in objects.items()
                if name.startswith(prefix)
            )
            content = f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()
        elif self.command == "POST":
            kind = f"{'Initiate' if 'uploads' in query else 'Complete'}MultipartUploadResult"
            content = f"<{kind}><UploadId>1</UploadId></{kind}>".encode()
        elif self.command == "PUT":
            objects[key] = body
        elif self.command == "DELETE":
            del objects[key]
        else:
            status, content = (200, objects[key]) if key in objects else (404, b"")
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_role_limited_to_a_folder_with_an_awkward_name(by_variable):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects, address = {}, f"127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        variables = {name: value for name, value in os.environ.items() if "AWS" not in name}
        variables |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test")
        variables |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
        variables |= {"AWS_REQUEST_CHECKSUM_CALCULATION": "when_required"}  # so, no chunks
        variables |= {"AWS_ENDPOINT_URL": f"http://{address}"} if by_variable else {}
        options = "" if by_variable else f"?endpoint_override={address}&scheme=http&region=x"
        places = f"s3://b/{FOLDER[:-1]}{options}", f"s3://b/{FOLDER}t.csv{options}"
        command = sys.executable, "-c", SCRIPT, *places
        output = subprocess.check_output(command, env=variables, text=True)
        server.shutdown()
    assert output == "model/weights t.csv\n"
    assert FOLDER + "old" not in server.objects


def test_a_local_location_stands_as_it_is_written(tmp_path):
    (tmp_path / FOLDER).mkdir(parents=True)
    (tmp_path / FOLDER / "t.csv").write_text("x")
    assert local(f"file://{tmp_path}/{FOLDER}t.csv").read_text() == "x"
