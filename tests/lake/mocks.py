"""Stand-ins for cloud services, on loopback."""

import json
import re
import threading
from collections import defaultdict
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit
from uuid import uuid4

from unitycatalog.client import models


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        request = SimpleNamespace(
            method=self.command,
            path=unquote(url.path),
            query=dict(parse_qsl(url.query)),
            headers=self.headers,
            body=self.rfile.read(int(self.headers["Content-Length"] or 0)),
        )
        self.server.requests.append(request)
        status, reply, *headers = self.server.answer(request)
        reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for header in [("Content-Length", len(reply)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else reply)

    do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    """`answer` gives a request's status, its reply, and any headers."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def answer(self, request):
        return 404, {}

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Buckets(Mock):
    """What the XML APIs of S3 and Google Cloud Storage share. Each bucket is a folder."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def callers(self):
        """The key ids or the tokens since the last call, each with its session token if any."""
        requests, self.requests = self.requests, []
        return {
            re.search(r"(?:Credential=|Bearer )([^/]+)", it.headers["Authorization"])[1]
            + "".join(f"+{token}" for token in it.headers.get_all("x-amz-security-token", []))
            for it in requests
        }

    def answer(self, request):
        file = self.folder / request.path[1:]
        about = [("ETag", '"1"'), ("Last-Modified", formatdate(usegmt=True))]
        if "list-type" in request.query:
            return 200, self.listing(file, request.query)
        if request.method == "PUT":
            if file.exists() and request.headers["x-goog-if-generation-match"] == "0":
                return 412, b""
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(request.body)
            return 200, b"", *about
        if not file.is_file():
            return 404, b""
        if request.method == "DELETE":
            file.unlink()
            return 204, b""
        content = file.read_bytes()
        if not request.headers["Range"]:
            return 200, content, *about
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        sent = ("Content-Range", f"bytes {first}-{last}/{len(content)}")
        return 206, content[first : last + 1], sent, *about

    def listing(self, bucket, query):
        prefix, files, folders = query.get("prefix", ""), [], set()
        for key in sorted(str(it.relative_to(bucket)) for it in bucket.rglob("*") if it.is_file()):
            if not key.startswith(prefix) or key <= query.get("start-after", ""):
                continue
            first, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                folders.add(f"<CommonPrefixes><Prefix>{prefix}{first}/</Prefix></CommonPrefixes>")
            else:
                files.append(
                    f"<Contents><Key>{key}</Key><Size>{(bucket / key).stat().st_size}</Size>"
                    "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                )
        return f"<ListBucketResult>{''.join([*files, *folders])}</ListBucketResult>".encode()


def checked(model, body):
    """The models skip fields that they do not know, which this notices."""
    parsed = model.from_dict(body).to_dict()
    assert json.loads(json.dumps(parsed)) == body
    return body


class Catalog(Mock):
    """A Unity Catalog. It checks what it is sent with the official client's models.

    Masks, row filters, tags, policies, pages of grants and OAuth are as in Databricks' SDK.
    """

    def __init__(self):
        super().__init__()
        self.tables, self.grants, self.tokens = {}, defaultdict(set), {"the-token"}
        #: By path. The open-source server has neither tags nor policies.
        self.lists = None
        #: Called for each loan of credentials.
        self.lend = lambda: (400, {"error_code": "FAILED_PRECONDITION"})
        #: It may give a reply in place of the catalog's.
        self.intercept = lambda request: None

    def add_source(self, name, location):
        entry = {"table_id": "id-1", "storage_location": location, "data_source_format": "DELTA"}
        self.tables[name] = entry
        return entry

    def readers(self, table):
        held = self.grants["table", f"bank.agents.{table}"]
        return {who for who, right in held if right == "SELECT"}

    def answer(self, request):
        return self.intercept(request) or self.serve(request)

    def serve(self, request):
        assert request.path.startswith("/api/2.1/unity-catalog/")
        body = json.loads(request.body or "null")
        match request.method, *request.path.split("/")[4:]:
            case _ if (request.headers["Authorization"] or "")[7:] not in self.tokens:
                return 401, {"message": "no such token"}
            case (_, "tables", name) | (_, "permissions", "table", name) if name not in self.tables:
                return 404, {"error_code": "NOT_FOUND", "message": f"Table not found: {name}"}
            case "GET", "tables", name:
                return 200, self.tables[name]
            case "PATCH", "tables", name:
                self.tables[name]["owner"] = body["owner"]
                return 200, {}
            case "DELETE", "tables", name:
                del self.tables[name]
                self.grants.pop(("table", name), None)
                return 200, {}
            case "POST", "tables":
                name = "{catalog_name}.{schema_name}.{name}".format(**body)
                assert name not in self.tables
                own = {"table_id": str(uuid4()), "owner": "the-job"}
                self.tables[name] = checked(models.CreateTable, body) | own
                return 200, checked(models.TableInfo, self.tables[name])
            case "PATCH", "permissions", kind, name:
                changes = checked(models.UpdatePermissions, body)["changes"]
                if any(it["principal"] == "nobody" for it in changes):
                    return 404, {"message": "Could not find principal with name nobody"}
                grants = self.grants[models.SecurableType(kind).value, name]
                for it in changes:
                    grants |= {(it["principal"], right) for right in it["add"]}
                    grants -= {(it["principal"], right) for right in it["remove"]}
                return 200, {}
            case "GET", "permissions", kind, name:
                at, grants = int(request.query.get("page_token", 0)), self.grants[kind, name]
                held = [{"principal": who, "privileges": [right]} for who, right in sorted(grants)]
                page = checked(models.PermissionsList, {"privilege_assignments": held[at : at + 1]})
                return 200, page | ({"next_page_token": str(at + 1)} if held[at:] else {})
            case "GET", "policies" | "entity-tag-assignments" as kind, *rest:
                if self.lists is None:
                    return 404, b"Not Found"
                return 200, self.lists.get("/".join([kind, *rest]), {})
            case "POST", "temporary-table-credentials":
                assert checked(models.GenerateTemporaryTableCredential, body)["table_id"] == "id-1"
                status, reply = self.lend()
                return status, checked(
                    models.TemporaryCredentials, reply
                ) if status == 200 else reply
        raise AssertionError(request.path)
