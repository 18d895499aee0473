"""Loading from the Hub, against a mock of it on loopback."""

import contextlib
import hashlib
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub import constants, errors

import specbook as sb
from models.gguf_writing import write_model
from specbook.models import placement
from support import byte_tokenizer, tiny_module

NAME = "owner/model"
END = 7
OTHER_FORMATS = {"onnx/model.onnx": b"x", "onnx/config.json": b"{}", "tf_model.h5": b"x"}


class MockHub(ThreadingHTTPServer):
    """One repository. A path that contains one of `failing` gets an error."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}
        self.failing = []
        self.requests = []
        self.downloads = []
        self.is_answering = threading.Event()
        self.is_answering.set()

    @property
    def commit(self):
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()

    def go_down(self):
        self.failing = ["/"]
        self.requests.clear()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server
        path = self.path.partition("?")[0]
        hub.requests.append(path)
        if not hub.is_answering.is_set():
            hub.is_answering.wait()
            return
        status, body, headers = self.answer(path)
        self.send_response(status)
        self.send_header("X-Repo-Commit", hub.commit)
        self.send_header("Content-Length", len(body))
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def answer(self, path):
        hub = self.server
        if any(part in path for part in hub.failing):
            return 500, b"", {}
        if NAME not in path:
            return 404, b"", {"X-Error-Code": "RepoNotFound"}
        if path.endswith(("/tree/main", f"/tree/{hub.commit}")):
            tree = []
            for name, content in hub.files.items():
                tree.append({"type": "file", "path": name, "size": len(content), "oid": "0"})
            return 200, json.dumps(tree).encode(), {}
        if path.startswith("/api/") and "/tree/" not in path:
            return 200, json.dumps({"id": NAME, "sha": hub.commit}).encode(), {}
        name = path.split("/", 5)[-1]
        if name not in hub.files:
            return 404, b"", {"X-Error-Code": "EntryNotFound"}
        if self.command == "GET":
            hub.downloads.append(name)
        content = hub.files[name]
        return 200, content, {"ETag": hashlib.sha1(content).hexdigest()}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = MockHub()
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
    monkeypatch.setattr(transformers.utils.hub, "_hf_api", None, raising=False)  # Its own client.
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 10)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # The pauses between retries.
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.is_answering.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def publish(hub, tmp_path):
    def publish(model_type="llama", end=END, **saving):
        folder = tmp_path / "source"
        module = tiny_module(model_type, vocab_size=256)
        module.generation_config.eos_token_id = end
        module.save_pretrained(folder, **saving)
        torch.save(module.state_dict(), folder / "pytorch_model.bin")
        tokenizer = byte_tokenizer()
        tokenizer.chat_template = "{{ messages[0].content }}!"
        tokenizer.save_pretrained(folder)
        hub.files = {file.name: file.read_bytes() for file in folder.iterdir()} | OTHER_FORMATS

    return publish


def load():
    return sb.load(NAME, kernel="portable")


def assert_is_whole(model):
    assert model.name == NAME
    assert model.eos_token_ids == (END,)
    assert sb.encode(model, sb.chat("Hi")) == sb.encode(model, "Hi!")


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
@pytest.mark.parametrize("shard_size", ["1GB", "40KB"])
def test_one_format_is_downloaded_once_and_then_needs_no_hub(
    model_type, shard_size, hub, publish, capfd
):
    publish(model_type, max_shard_size=shard_size)
    assert_is_whole(load())
    capfd.readouterr()
    assert_is_whole(load())
    assert "Fetching" not in capfd.readouterr().err
    wanted = hub.files.keys() - OTHER_FORMATS.keys() - {"pytorch_model.bin"}
    assert sorted(hub.downloads) == sorted(wanted)

    hub.go_down()
    assert_is_whole(load())
    assert len(hub.requests) == 1


def test_pickled_weights_are_downloaded_if_there_are_no_others(hub, publish):
    publish()
    del hub.files["model.safetensors"]
    assert_is_whole(load())


def test_a_hub_that_never_answers_is_not_waited_for(hub, publish, monkeypatch):
    publish()
    load()
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
    hub.is_answering.clear()
    assert_is_whole(load())


@pytest.mark.parametrize(
    "file",
    [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.jinja",
        "model.safetensors",
    ],
)
def test_a_failed_download_is_never_taken_for_an_absent_file(file, hub, publish):
    publish()
    hub.failing = [f"/{file}"]
    with pytest.raises(ValueError, match=rf"^{NAME} could not be downloaded: .{{0,300}}$"):
        load()

    hub.go_down()
    with pytest.raises(ValueError, match=r"partly downloaded|not found"):
        load()

    hub.failing = []
    assert_is_whole(load())


@pytest.mark.parametrize("lost", ["generation_config.json", "chat_template.jinja"])
def test_a_gap_shows_in_a_cache_that_was_filled_file_by_file(lost, hub, publish):
    publish()
    sought = {*hub.files, "adapter_config.json"}
    for name in sought - {lost}:
        with contextlib.suppress(errors.EntryNotFoundError):
            huggingface_hub.hf_hub_download(NAME, name)
    hub.go_down()
    with pytest.raises(ValueError, match=f"partly downloaded: {lost} is missing"):
        load()


def test_a_tokenizer_that_transformers_chooses_by_name_is_the_same(hub, publish, monkeypatch):
    publish()
    settings = json.loads(hub.files["tokenizer_config.json"])
    settings["tokenizer_class"] = "GPT2Tokenizer"
    hub.files["tokenizer_config.json"] = json.dumps(settings).encode()
    chooser = transformers.models.auto.tokenization_auto
    monkeypatch.setattr(chooser, "MODEL_IDS_TO_TOKENIZERS_BACKEND", [NAME])
    monkeypatch.setitem(chooser.TOKENIZER_MAPPING_NAMES, "llama", "GPT2Tokenizer")
    assert type(load().tokenizer) is transformers.TokenizersBackend


def test_a_failed_list_of_files_is_not_taken_for_an_empty_one(hub, publish):
    publish()
    huggingface_hub.hf_hub_download(NAME, "config.json")
    hub.failing = ["/tree/"]
    with pytest.raises(ValueError, match=r"partly downloaded|could not be downloaded"):
        load()


def test_a_file_that_is_absent_is_absent_offline_too(hub, publish):
    publish()
    hub.files = {name: hub.files[name] for name in ("config.json", "model.safetensors")}
    load()
    hub.go_down()
    model = load()
    assert model.tokenizer is None
    assert model.eos_token_ids == ()


@pytest.mark.parametrize("lacks", [(), ("trees",), ("trees", ".no_exist")])
@pytest.mark.parametrize("shard_size", ["1GB", "40KB"])
def test_a_cache_that_transformers_filled_works_offline(
    shard_size, lacks, hub, publish, tmp_path, monkeypatch
):
    publish(max_shard_size=shard_size)
    del hub.files["generation_config.json"]
    del hub.files["chat_template.jinja"]
    hub.files["vocab.json"] = b"{}"  # Which it has no use for.
    oracle = transformers.AutoModelForCausalLM.from_pretrained(NAME)
    transformers.AutoTokenizer.from_pretrained(NAME)
    for records in tmp_path.glob("cache/models--*/*"):
        if records.name in lacks:  # As with an older client, and a mirror that leaves no notes.
            shutil.rmtree(records)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    model = load()
    assert (
        sb.generate(model, "Hi").tokens
        == sb.generate(sb.load(oracle), sb.encode(model, "Hi")).tokens
    )


def test_a_new_commit_is_picked_up(publish):
    publish(end=3)
    load()
    publish()
    assert_is_whole(load())


def test_a_model_that_will_not_fit_is_refused_before_its_weights_come(hub, publish, monkeypatch):
    publish()
    monkeypatch.setattr(placement.Placement, "fits", lambda *_: False)
    with pytest.raises(MemoryError):
        load()
    assert hub.downloads == ["config.json"]


def test_a_repository_with_only_an_adapter_is_refused_as_one(hub):
    hub.files = {"adapter_config.json": b"{}"}
    with pytest.raises(ValueError, match="LoRA"):
        load()


@pytest.mark.parametrize("name", ["nobody/nothing", "./no/such/folder", ""])
def test_an_unknown_model_is_named(name, hub):
    with pytest.raises(ValueError, match=f"'{name}' was not found.*Check the name"):
        sb.load(name)


@pytest.mark.parametrize(("folder", "parts"), [("", 0), ("Q8_0/", 8)])
def test_only_the_named_gguf_model_is_downloaded_and_then_needs_no_hub(
    folder, parts, hub, tmp_path
):
    write_model(tmp_path / "tiny.gguf", split_max_tensors=parts)
    wanted = {folder + file.name: file.read_bytes() for file in tmp_path.glob("*.gguf")}
    hub.files = wanted | {"other.gguf": b"x"}
    source = f"{NAME}/{min(wanted)}"
    assert sb.load(source, kernel="portable").name == min(wanted).removeprefix(folder)
    assert sorted(hub.downloads) == sorted(wanted)

    hub.go_down()
    assert sb.load(source, kernel="portable").source == source
    with pytest.raises(ValueError, match=r"other\.gguf is missing"):
        sb.load(f"{NAME}/other.gguf")


@pytest.mark.parametrize("source", [NAME, f"{NAME}/c.gguf"])
def test_a_repository_of_gguf_files_lists_them(source, hub):
    hub.files = {"b.gguf": b"x", "a.gguf": b"y", "README.md": b"z"}
    with pytest.raises(ValueError, match=r"GGUF files.*: a\.gguf, b\.gguf$"):
        sb.load(source)
    assert hub.downloads == []
