"""`rtrain import` from folders, and from a server on this machine that answers as the hub's documentation says."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import tiny_gpt2

COMMIT = "0123456789" * 4


def etag(content):
    return hashlib.sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Serves `owner/tiny`. Like the hub, it leaves the weights to another server."""

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server.hub
        hub.requests.append((self.command, self.path, self.headers["Range"], self.headers["Authorization"]))
        if self.path.startswith("/storage/"):
            return self.send_file(hub.files[self.path.removeprefix("/storage/")], {})
        model, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        if model == "old-name":
            return self.answer(307, {"Location": f"/owner/tiny/resolve/{rest}"})
        if model != "owner/tiny":
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if revision not in ("main", COMMIT):
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": COMMIT}
        if name not in hub.files:
            return self.answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        tag = f'"{hub.wrong_etag or etag(hub.files[name])}"'
        if name.endswith(".safetensors"):
            linked = {"X-Linked-Etag": tag, "X-Linked-Size": len(hub.files[name])}
            return self.answer(302, headers | linked | {"Location": f"{hub.storage}/storage/{name}"})
        return self.send_file(hub.files[name], headers | {"ETag": f"W/{tag}"})

    def send_file(self, content, headers):
        hub = self.server.hub
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and hub.takes_ranges else 0
        if start:
            headers = headers | {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        self.answer(206 if start else 200, headers | {"Content-Length": len(content) - start})
        if self.command == "GET":
            self.wfile.write(content[start : hub.cut_at(start)])

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


class Hub:
    def __init__(self, project):
        self.project, self.files, self.requests = project, tiny_gpt2.files(), []
        self.token, self.wrong_etag, self.takes_ranges, self.cut_at = None, None, True, lambda start: None
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.endpoint, self.storage = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def run(self, name="owner/tiny", *args, output="tiny", env=None, **options):
        unset = dict.fromkeys(["HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"], "")
        own = {"HF_ENDPOINT": self.endpoint, "HF_HOME": str(self.project / "home"), "no_proxy": "127.0.0.1"}
        return self.project.run("import", name, "--output", output, *args, env=unset | own | (env or {}), **options)

    def ranges(self):
        return [asked for _, path, asked, _ in self.requests if path.startswith("/storage/")]


@pytest.fixture
def hub(project):
    result = Hub(project)
    yield result
    result.close()


def write_folder(project, files):
    (project / "source").mkdir()
    for name, content in files.items():
        (project / "source" / name).write_bytes(content)


def content_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != "model.yaml"}


def assert_left_nothing(project):
    assert list(project.folder.glob("tiny*")) == []


def test_a_model_comes_through_the_usual_cache_into_a_folder_that_can_be_moved(project, hub):
    hub.files["modeling_tiny.py"] = b"raise SystemExit"
    hub.run()
    assert content_of(project / "tiny") == tiny_gpt2.files()
    cache = project / "home/hub/models--owner--tiny"
    assert (cache / "refs/main").read_text() == COMMIT
    weights = cache / "snapshots" / COMMIT / "model.safetensors"
    assert str(weights.readlink()) == "../../blobs/" + etag(hub.files["model.safetensors"])
    assert sum("/main/" in path for _, path, _, _ in hub.requests) == 1

    hub.requests.clear()
    hub.run(output="again")
    assert {method for method, *_ in hub.requests} == {"HEAD"}
    hub.requests.clear()
    hub.run(output="offline", env={"HF_HUB_OFFLINE": "1"})
    assert hub.requests == []
    assert content_of(project / "offline") == tiny_gpt2.files()

    texts = project.run("forward", "tiny/model.yaml", "--input", "-", stdin="abc\ngf\n").stdout
    assert len(texts.splitlines()) == 2
    (project / "tiny").rename(project / "moved")
    (project / "home").rename(project / "gone")
    assert project.run("forward", "moved/model.yaml", "--input", "-", stdin="abc\ngf\n").stdout == texts


def test_shards_and_a_renamed_model(project, hub):
    hub.files = tiny_gpt2.files(sharded=True)
    hub.run("old-name")
    assert content_of(project / "tiny") == hub.files


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_download_that_was_cut_goes_on(project, hub, takes_ranges):
    hub.cut_at, hub.takes_ranges = lambda start: 1000, takes_ranges
    assert "model.safetensors was cut after 1000 of" in hub.run(status=1).stderr
    assert_left_nothing(project)
    hub.cut_at, hub.requests = lambda start: None, []
    hub.run()
    assert hub.ranges() == ["bytes=1000-"]
    assert content_of(project / "tiny") == hub.files


def test_a_connection_that_keeps_breaking_is_taken_up_again(project, hub):
    hub.cut_at = lambda start: start + 1000
    hub.run()
    assert hub.ranges()[:3] == [None, "bytes=1000-", "bytes=2000-"]
    assert content_of(project / "tiny") == hub.files


def test_a_gated_model_needs_the_token_which_goes_to_the_hub_alone(project, hub):
    hub.token = "made-up"
    assert "owner/tiny is gated" in hub.run(status=2).stderr
    hub.run(env={"HF_TOKEN": "made-up"})
    assert [token for _, path, _, token in hub.requests if path.startswith("/storage/")] == [None]


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        (["owner/other"], {}, "owner/other is neither a folder nor a model that"),
        (["../up/and/away"], {}, "is neither a folder nor a model's name"),
        (["owner/tiny", "--revision", "v9"], {}, "has no revision 'v9'"),
        (["owner/tiny"], {"HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE is set"),
    ],
)
def test_a_name_that_leads_nowhere(project, hub, arguments, env, message):
    assert message in hub.run(*arguments, env=env, status=2).stderr
    assert_left_nothing(project)


def test_an_etag_cannot_lead_out_of_the_cache(hub):
    hub.wrong_etag = "../../outside"
    assert "does not answer as a model hub does" in hub.run(status=1).stderr


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub):
    hub.files = tiny_gpt2.files(model_type="mamba")
    assert 'model_type: "mamba" is not supported; these are: gpt2' in hub.run(status=2).stderr
    assert hub.ranges() == []


def test_a_full_disk(project, hub):
    assert "File too large" in hub.run(limits=["--fsize=1000"], status=1).stderr
    write_folder(project, hub.files)
    assert "tiny/model.safetensors" in hub.run("source", limits=["--fsize=1000"], status=1).stderr
    assert_left_nothing(project)


def without(files, name):
    return {other: content for other, content in files.items() if other != name}


def with_shard(name):
    index = json.dumps({"weight_map": {"wte.weight": name}}).encode()
    return tiny_gpt2.files(sharded=True) | {"model.safetensors.index.json": index}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (without(tiny_gpt2.files(sharded=True), "part-1.safetensors"), "lacks the shard part-1.safetensors"),
        (with_shard("../vocab.txt"), "the shard '../vocab.txt' is not in the folder"),
        (without(tiny_gpt2.files(), "model.safetensors"), "has no weights"),
        (without(tiny_gpt2.files(), "tokenizer.json"), "has no tokenizer.json"),
        (without(tiny_gpt2.files(), "config.json"), "has no config.json"),
        (tiny_gpt2.files(n_positions=32), "lm.pos_enc.weight is [64, 4] there and [32, 4] here"),
        (tiny_gpt2.files(n_layer=2), "h.1."),
        (tiny_gpt2.files(activation_function="mish"), 'activation_function: "mish" is not supported'),
        (tiny_gpt2.files(quantization_config={"bits": 4}), "quantization_config"),
        (tiny_gpt2.files(n_head="2\nmodel: elsewhere"), "n_head: expected a whole number"),
    ],
)
def test_a_broken_model_gets_a_short_error_and_leaves_no_folder(project, hub, files, message):
    write_folder(project, files)
    error = hub.run("source", status=2).stderr
    assert message in error
    assert len(error.splitlines()) == 1
    assert_left_nothing(project)


def test_a_folder_that_holds_anything_is_not_replaced(project, hub):
    write_folder(project, hub.files)
    assert "source exists already" in hub.run("source", output="source", status=2).stderr
    assert content_of(project / "source") == hub.files
    (project / "tiny").mkdir()
    hub.run("source", output="tiny/")
    assert content_of(project / "tiny") == hub.files
