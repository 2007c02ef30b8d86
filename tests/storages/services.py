"""Loopback servers that answer as the Hugging Face Hub and GitLab do, and that can be told to misbehave."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlencode, urlsplit

CUT, DAMAGED = "cut", "damaged"
PAGE = 2
SIGNATURE = "c2lnbmVkLXVybA"


@dataclass
class Asked:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ") or None

    @property
    def json(self):
        return json.loads(self.body)


class Service(ThreadingHTTPServer):
    """`ROUTES` maps "METHOD PATH" patterns to methods, which return `(status, body[, headers])`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.asked, self.faults = [], []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def fail(self, pattern, fault, times=1):
        """The next requests that match get a reply of your own, `CUT` or `DAMAGED`. A function is called first."""
        self.faults += [(pattern, fault)] * times

    def requests(self, pattern):
        return [one for one in self.asked if re.search(pattern, f"{one.method} {one.path}")]

    def answer(self, asked):
        for pattern, name in self.ROUTES.items():
            if found := re.fullmatch(pattern, f"{asked.method} {asked.path}"):
                return getattr(self, name)(asked, *map(unquote, found.groups()))
        return 404, {"error": "404 Not Found"}

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def handle_one(self):
        url, server = urlsplit(self.path), self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.asked.append(asked := Asked(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body))
        due = next((one for one in server.faults if re.search(one[0], f"{self.command} {url.path}")), None)
        fault = due and server.faults.pop(server.faults.index(due))[1]
        fault = fault() if callable(fault) else fault
        status, content, *headers = fault if isinstance(fault, tuple) else server.answer(asked)
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        kind = "application/octet-stream" if isinstance(content, bytes) else "application/json"
        self.send_response(status)
        for name, value in {"Content-Length": len(data), "Content-Type": kind, **dict(*headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write({CUT: data[: len(data) // 2], DAMAGED: data.swapcase()}.get(str(fault), data))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_one

    def log_message(self, *arguments):
        pass


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Bucket(Service):
    """The object storage to which both services redirect downloads."""

    ROUTES = {r"GET /(\w+)": "get"}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.objects = {}

    def link(self, data):
        self.objects[sha256(data)] = data
        return f"{self.url}/{sha256(data)}?X-Amz-Signature={SIGNATURE}"

    def get(self, asked, name):
        return 200, self.objects[name]


@dataclass
class Repo:
    private: bool
    gated: bool = False
    revisions: dict = field(default_factory=dict)
    """The files of each branch and commit."""

    @property
    def files(self):
        return self.revisions["main"]

    def commit(self, branch, files):
        files = self.revisions.get(branch, {}) | files
        self.revisions[branch] = self.revisions[commit_of(files)] = files
        return commit_of(files)


def commit_of(files):
    return sha256(repr(sorted(files.items())).encode())[:40]


def blob_id(data):
    return hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()


class Hub(Service):
    """Parquet and gzip files are large ones, which the Hub keeps in object storage."""

    TOKEN = "hf_LoopbackOnlyToken123"
    ROUTES = {  # noqa: RUF012
        r"GET /api/datasets/([^/]+/[^/]+)/tree/([^/]+)": "tree",
        r"(?:GET|HEAD) /datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+)": "resolve",
        r"POST /api/repos/create": "create",
        r"DELETE /api/repos/delete": "delete",
        r"POST /api/validate-yaml": "validate",
        r"POST /api/datasets/([^/]+/[^/]+)/preupload/([^/]+)": "preupload",
        r"POST /api/datasets/([^/]+/[^/]+)/commit/([^/]+)": "commit",
        r"POST /api/collections/(.+)/items": "collect",
    }

    def __init__(self, bucket):
        super().__init__()
        self.bucket, self.repos, self.collections, self.messages = bucket, {}, {}, []

    def add(self, name, files, private=False, gated=False, branch="main"):
        contents = {path: one.encode() if isinstance(one, str) else one for path, one in files.items()}
        return self.repos.setdefault(name, Repo(private, gated)).commit(branch, contents)

    def answer(self, asked):
        is_write = asked.method in ("POST", "DELETE")
        if asked.token != self.TOKEN and (asked.token or is_write):
            return self.error(401, None, "Invalid credentials in Authorization header")
        return super().answer(asked)

    def error(self, status, code, message):
        return status, {"error": message}, {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {})

    def refusal(self, asked, name, revision):
        if name not in self.repos or (self.repos[name].private and not asked.token):
            return self.error(404 if asked.token else 401, "RepoNotFound", "Repository not found")
        if revision not in self.repos[name].revisions:
            return self.error(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        return None

    def tree(self, asked, name, revision):
        if refusal := self.refusal(asked, name, revision):
            return refusal
        files = self.repos[name].revisions[revision]
        folders = sorted({path.rpartition("/")[0] for path in files} - {""})
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": path} for path in folders]
        for path, data in files.items():
            entries.append({"type": "file", "oid": blob_id(data), "size": len(data), "path": path})
            if path.endswith((".parquet", ".gz")):
                entries[-1] |= {"oid": "1" * 40, "lfs": {"oid": sha256(data), "size": len(data), "pointerSize": 130}}
        end = int(asked.query.get("cursor", 0)) + PAGE
        link = {"Link": f'<{self.url}{asked.path}?{urlencode(asked.query | {"cursor": end})}>; rel="next"'}
        return 200, entries[end - PAGE : end], link if end < len(entries) else {}

    def resolve(self, asked, name, revision, path):
        if refusal := self.refusal(asked, name, revision):
            return refusal
        if self.repos[name].gated and not asked.token:
            return self.error(401, "GatedRepo", f"Access to dataset {name} is restricted.")
        files = self.repos[name].revisions[revision]
        if (data := files.get(path)) is None:
            return self.error(404, "EntryNotFound", "Entry not found")
        commit = {"X-Repo-Commit": commit_of(files)}
        if path.endswith((".parquet", ".gz")):
            linked = {"X-Linked-Etag": f'"{sha256(data)}"', "X-Linked-Size": len(data)}
            return 302, b"", commit | linked | {"Location": self.bucket.link(data)}
        return 200, data, commit | {"ETag": f'"{blob_id(data)}"'}

    def create(self, asked):
        name = f"{asked.json['organization']}/{asked.json['name']}"
        url = {"url": f"{self.url}/datasets/{name}"}
        if name in self.repos:
            return 409, url | {"error": "You already created this dataset repo"}
        self.add(name, {".gitattributes": ""}, private=asked.json.get("visibility") == "private")
        return 200, url

    def delete(self, asked):
        name = f"{asked.json['organization']}/{asked.json['name']}"
        return self.refusal(asked, name, "main") or (self.repos.pop(name) and (200, b"OK"))

    def validate(self, asked):
        return 200, {"errors": [], "warnings": []}

    def preupload(self, asked, name, revision):
        modes = [{"path": one["path"], "uploadMode": "regular", "shouldIgnore": False} for one in asked.json["files"]]
        return self.refusal(asked, name, revision) or (200, {"files": modes})

    def commit(self, asked, name, revision):
        header, *files = (json.loads(line)["value"] for line in asked.body.splitlines())
        self.messages.append((header["summary"], header["description"]))
        repo, page, pull = self.repos[name], f"{self.url}/datasets/{name}", {}
        if asked.query.get("create_pr"):
            repo.revisions["refs/pr/1"], revision = repo.revisions[revision], "refs/pr/1"
            pull = {"pullRequestUrl": f"{page}/discussions/1"}
        commit = repo.commit(revision, {one["path"]: base64.b64decode(one["content"]) for one in files})
        return 200, {"success": True, "commitOid": commit, "commitUrl": f"{page}/commit/{commit}", **pull}

    def collect(self, asked, slug):
        if slug not in self.collections:
            return self.error(404, None, "Collection not found")
        self.collections[slug].append(asked.json["item"]["id"])
        facts = {"title": "RL", "owner": {}, "items": [], "position": 0, "private": True, "theme": "", "upvotes": 0}
        return 200, {"slug": slug, "lastUpdated": "2025-01-01T00:00:00.000Z", **facts}


@dataclass
class Version:
    id: int
    name: str
    version: str
    is_generic: bool
    files: list = field(default_factory=list)
    """Each upload, as `(name, bytes)`. One name may be there twice."""

    @property
    def package(self):
        found = (
            ("generic", "ml_experiment_1", str(self.id)) if self.is_generic else ("ml_model", self.name, self.version)
        )
        return {"id": self.id, **dict(zip(("package_type", "name", "version"), found, strict=True))}


_PROJECT = "/api/v4/projects/7"
_MLFLOW = f"{_PROJECT}/ml/mlflow/api/2.0/mlflow"
_ABSENT = 404, {"error_code": "RESOURCE_DOES_NOT_EXIST"}


class GitLab(Service):
    TOKEN = "glpat-LoopbackOnlyToken"
    ROUTES = {  # noqa: RUF012
        rf"GET {_MLFLOW}/registered-models/get": "get_model",
        rf"POST {_MLFLOW}/registered-models/create": "create_model",
        rf"DELETE {_MLFLOW}/registered-models/delete": "delete_model",
        rf"GET {_MLFLOW}/model-versions/get": "get_version",
        rf"POST {_MLFLOW}/model-versions/create": "create_version",
        rf"GET {_MLFLOW}/runs/get": "get_run",
        rf"GET {_PROJECT}/packages": "packages",
        rf"GET {_PROJECT}/packages/(\d+)/package_files": "package_files",
        rf"GET {_PROJECT}/packages/(\d+)/package_files/(\d+)/download": "file_by_id",
        rf"(?:GET|PUT) {_PROJECT}/packages/ml_models/(\d+)/files/(.+)": "file_by_name",
        rf"GET {_PROJECT}/packages/generic/ml_experiment_1/(\d+)/(.+)": "file_by_name",
    }

    def __init__(self, bucket):
        super().__init__()
        self.bucket, self.models, self.versions, self.is_public = bucket, set(), {}, False
        self.uri, self.external_url = f"{self.url}{_PROJECT}/ml/mlflow", self.url

    def add(self, name, version, files, is_generic=False):
        self.models.add(name)
        number = max(self.versions, default=0) + 1
        found = self.find(name, version) or self.versions.setdefault(number, Version(number, name, version, is_generic))
        found.files += [(path, one.encode() if isinstance(one, str) else one) for path, one in files.items()]
        return found

    def find(self, name, version):
        return next((one for one in self.versions.values() if (one.name, one.version) == (name, version)), None)

    def answer(self, asked):
        if asked.token != self.TOKEN and (asked.token or asked.method != "GET" or "/mlflow/" in asked.path):
            return 401, {"message": "401 Unauthorized"}
        return super().answer(asked) if asked.token or self.is_public else (404, {"message": "404 Project Not Found"})

    def entity(self, one):
        named = {"name": one.name, "version": str(one.id), "aliases": [one.version]}
        return named | {"run_id": f"run-{one.id}", "status": "READY"}

    def get_model(self, asked):
        name = asked.query["name"]
        versions = [self.entity(one) for one in self.versions.values() if one.name == name]
        return (
            (200, {"registered_model": {"name": name, "latest_versions": versions}}) if name in self.models else _ABSENT
        )

    def create_model(self, asked):
        if (name := asked.json["name"]) in self.models:
            return 400, {"error_code": "RESOURCE_ALREADY_EXISTS"}
        self.models.add(name)
        return 200, {"registered_model": {"name": name}}

    def delete_model(self, asked):
        if (name := asked.json["name"]) not in self.models:
            return _ABSENT
        self.models.remove(name)
        self.versions = {number: one for number, one in self.versions.items() if one.name != name}
        return 200, {}

    def get_version(self, asked):
        found = self.find(asked.query["name"], asked.query["version"])
        return (200, {"model_version": self.entity(found)}) if found else _ABSENT

    def create_version(self, asked):
        name, tags = asked.json["name"], {one["key"]: one["value"] for one in asked.json["tags"]}
        if name not in self.models:
            return _ABSENT
        return 200, {"model_version": self.entity(self.add(name, tags["gitlab.version"], {}))}

    def get_run(self, asked):
        one = self.versions[int(asked.query["run_id"].removeprefix("run-"))]
        folder = f"generic/ml_experiment_1/{one.id}" if one.is_generic else f"ml_models/{one.id}/files"
        return 200, {"run": {"info": {"artifact_uri": f"{self.external_url}{_PROJECT}/packages/{folder}/"}}}

    def page(self, asked, items):
        number = int(asked.query.get("page", 1))
        following = number + 1 if number * PAGE < len(items) else ""
        return 200, items[(number - 1) * PAGE : number * PAGE], {"X-Page": number, "X-Next-Page": following}

    def packages(self, asked):
        kind, name = asked.query["package_type"], asked.query["package_name"]
        listed = [one.package for one in self.versions.values()]
        return self.page(asked, [one for one in listed if one["package_type"] == kind and name in one["name"]])

    def package_files(self, asked, package):
        listed = [
            {"id": number, "package_id": int(package), "file_name": quote_plus(name), "file_sha256": sha256(data)}
            for number, (name, data) in enumerate(self.versions[int(package)].files)
        ]
        return self.page(asked, listed)

    def file_by_id(self, asked, package, number):
        return 302, b"", {"Location": self.bucket.link(self.versions[int(package)].files[int(number)][1])}

    def file_by_name(self, asked, version, name):
        files = self.versions[int(version)].files
        if asked.method == "PUT":
            files.append((name, asked.body))
            return 201, {"message": "201 Created"}
        if name not in dict(files):
            return 404, {"message": f"404 {quote(name)} Not Found"}
        return 302, b"", {"Location": self.bucket.link(dict(files)[name])}
