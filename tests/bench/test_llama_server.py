"""The llama.cpp peer, against a stand-in for its server on this machine."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import specbook as sb
from specbook.bench.llama_server import LlamaServer
from specbook.bench.report import Report
from specbook.cli import main


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        request = json.loads(body or "null")
        self.server.requests.append((self.path, request))
        reply = self.server.replies[self.path](request)
        self.send_response(reply if isinstance(reply, int) else 200)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tiny_pair):
    model = sb.load(tiny_pair[0], device="cpu")

    def complete(request):
        result = sb.generate(model, request["prompt"], max_new_tokens=request["n_predict"])
        return {"tokens": result.tokens}

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address, server.requests = f"127.0.0.1:{server.server_port}", []
        server.model = model
        server.replies = {
            "/props": lambda _: {"model_path": "C:\\my models\\tiny.gguf", "build_info": "b1"},
            "/tokenize": lambda request: {"tokens": model.tokenizer.encode(request["content"])},
            "/completion": complete,
        }
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_it_is_raced_on_the_same_prompts_and_lengths(server, tiny_pair, tmp_path, capsys):
    arguments = ["bench", "--target", tiny_pair[0], "--draft", tiny_pair[1], "--no-peer"]
    arguments += ["--task", "code", "--max-new-tokens", 5, "--json", tmp_path / "run.json"]
    assert main([*map(str, arguments), "--llama-server", server.address]) == 0
    report = Report.read(tmp_path / "run.json")
    ours, theirs = report.select("plain"), report.select("llama.cpp")
    assert [(run.prompt, run.tokens, run.divergence) for run in theirs] == [
        (run.prompt, 5, None) for run in ours
    ]
    asked = [request for path, request in server.requests if path == "/completion"]
    assert [len(request["prompt"]) for request in asked[1::2]] == [r.prompt_tokens for r in ours]
    assert {(request["cache_prompt"], request["temperature"]) for request in asked} == {(False, 0)}
    printed = capsys.readouterr().out
    assert "build b1, serving tiny.gguf" in printed
    assert "the speed of llama.cpp" in printed


def test_it_samples_as_we_do_and_makes_no_cut_of_its_own(server):
    LlamaServer(server.address, sb.Sampling(temperature=0.7, top_p=0.9)).generate([1], 1)
    _, request = server.requests[-1]
    cuts = [request[name] for name in ("temperature", "top_k", "top_p", "min_p")]
    assert cuts == [0.7, 0, 0.9, 0]
    assert request["samplers"][0] == "temperature"


@pytest.mark.parametrize("form", ["{}", "http://{}/", " http://{}/v1\n", "HTTP://{}/v1/"])
def test_an_address_as_people_have_it(server, form):
    assert LlamaServer(form.format(server.address)).url == f"http://{server.address}"


@pytest.mark.parametrize(
    ("path", "reply", "cause"),
    [
        ("/props", "<html>", "no llama-server answers"),
        ("/props", [], "not a llama-server"),
        ("/props", 503, "answered 503"),
        ("/tokenize", {"tokens": [1]}, "another tokenizer"),
        ("/completion", {"tokens": []}, "no token ids"),
    ],
)
def test_a_wrong_server_is_refused_with_the_cause(server, path, reply, cause):
    server.replies[path] = lambda _: reply
    with pytest.raises(ValueError, match=cause):
        peer = LlamaServer(server.address)
        peer.check(server.model)
        peer.generate([1], 1)


@pytest.mark.parametrize("address", ["", "file:///model.gguf"])
def test_what_is_not_an_address_is_refused(address):
    with pytest.raises(ValueError, match="not an address"):
        LlamaServer(address)
