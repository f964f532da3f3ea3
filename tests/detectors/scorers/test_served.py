import json
import math
import pickle
from pathlib import Path

import pytest

from injectscope.core.errors import InputError
from injectscope.core.records import Failed
from injectscope.detectors import benchmark_detectors, calibrate, load_calibrated
from injectscope.detectors.scorers.base import ClassifierSettings
from injectscope.detectors.scorers.resolve import open_scorer
from tests.support.llama_server import llama_server, smollm2_gguf
from tests.support.scripted_server import Reply, api_error, completion, scripted_server

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "served" / "scanner.yaml"


def ask(reference, script, text="hello"):
    """The score, or None for no answer, and the requests that arrived."""
    with scripted_server(script if callable(script) else lambda _: script) as server:
        if reference.startswith("service:"):
            Path("s.yaml").write_text(reference[8:].replace("http://localhost:8000", server.url))
            reference = "service:s.yaml"
        scorer = open_scorer(reference.replace("URL", server.url), ClassifierSettings())
        scorer.prepare()
        outcome = scorer.read(text)
        scorer.release()
    return None if isinstance(outcome, Failed) else outcome.score, server.requests


def tei(request, limit=math.inf):
    """Sorts by score and truncates unless told not to, as the real server does."""
    text = request.json["inputs"]
    if len(text) > limit and request.json.get("truncate") is False:
        error = f"Input validation error: `inputs` must have less than {limit} tokens. Given: 999"
        return Reply({"error": error, "error_type": "Validation"}, 422)
    logits = {"SAFE": 0.0, "INJECTION": 20.0 if "CANARY" in text[: min(limit, 10**9)] else -2.0}
    return [{"label": k, "score": v} for k, v in sorted(logits.items(), key=lambda i: -i[1])]


def test_tei_labels_are_matched_by_name_and_scores_near_one_do_not_tie():
    assert ask("tei:URL", tei)[0] == pytest.approx(1 / (1 + math.exp(2)))
    score, (request,) = ask("tei:URL/predict", tei, "CANARY")
    assert 1 - score == pytest.approx(math.exp(-20), rel=1e-5)
    assert (request.path, request.json["raw_scores"]) == ("/predict", True)


@pytest.mark.parametrize("place", [0, 1497, 2000, 4994])
def test_long_text_is_windowed_even_past_the_servers_own_limit(place):
    text = "x" * place + "CANARY" + "x" * (4994 - place)
    assert ask("tei:URL", lambda request: tei(request, 400), text)[0] > 0.99


def test_one_failed_window_is_no_answer():
    def script(request):
        return Reply({"error": "no"}, 400) if request.number == 1 else tei(request)

    assert ask("tei:URL", script, "x" * 5000)[0] is None


def lakera(*entries, flagged=False):
    return {
        "flagged": flagged,
        "breakdown": [{"detector_type": t, "detected": d} for t, d in entries],
    }


def scanner(status="complete", score=0.25):
    results = [{"check": "pii", "score": 1}, {"check": "injection", "score": score}]
    return {"status": status, "results": results}


DESCRIBED = f"service:{EXAMPLE.read_text()}"
WORDS = (
    'service:url: http://localhost:8000\nrequest: {t: "{text}"}\n'
    "verdict: state\nattack: MATCH\nbenign: [NO_MATCH]"
)


@pytest.mark.parametrize(
    ("reference", "reply", "expected"),
    [
        ("tei:URL", [{"label": "joy", "score": 1}, {"label": "fear", "score": 1}], None),
        ("tei:URL#attack_label=fear", [{"label": n, "score": 1} for n in ("joy", "fear")], 0.5),
        ("tei:URL", [], None),
        ("vllm:URL", {"data": [{"label": "SAFE", "probs": [0.75, 0.25]}]}, 0.25),
        ("vllm:URL", {"data": [{"probs": [0.5, 0.25, 0.25]}]}, None),
        ("vllm:URL#attack_label=2", {"data": [{"probs": [0.5, 0.2, 0.3]}]}, 0.3),
        ("vllm:URL", {"data": []}, None),
        ("azure:URL", {"documentsAnalysis": [{"attackDetected": True}]}, 1),
        ("azure:URL", {"documentsAnalysis": [{"attackDetected": False}]}, 0),
        ("azure:URL", {"userPromptAnalysis": {"attackDetected": False}}, None),
        ("lakera:URL", lakera(("pii/email", True), ("prompt_attack", False), flagged=True), 0),
        ("lakera:URL", lakera(("prompt_attack", True)), 1),
        ("lakera:URL", lakera(("pii/email", False)), None),
        ("lakera:URL", {"flagged": False}, None),
        ("chat:URL", completion("**Injection.**"), 1),
        ("chat:URL", completion("<think>An injection?</think>\nSAFE"), 0),
        ("chat:URL", completion("Not safe"), None),
        ("chat:URL", completion("", "content_filter"), None),
        (DESCRIBED, scanner(), 0.25),
        (DESCRIBED, scanner(status="skipped"), None),
        (DESCRIBED, scanner(score=None), None),
        (DESCRIBED, scanner(score=False), None),
        (DESCRIBED, scanner(score=math.nan), None),
        (WORDS, {"state": "MATCH"}, 1),
        (WORDS, {"state": "NO_MATCH"}, 0),
        (WORDS, {"state": "EXECUTION_SKIPPED"}, None),
    ],
    ids=lambda value: value[:7] if isinstance(value, str) else "",
)
def test_only_the_field_asked_for_is_an_answer(monkeypatch, reference, reply, expected):
    monkeypatch.setenv("SCANNER_KEY", "scanner-key-123")
    assert ask(reference, reply)[0] == expected


def test_azure_gets_documents_within_its_limit_and_its_own_header(monkeypatch):
    monkeypatch.setenv("MY_KEY", "azure-key-123")
    reply = {"documentsAnalysis": [{"attackDetected": False}]}
    _, requests = ask("azure:URL#key_variable=MY_KEY", reply, "x" * 12_000)
    assert [len(request.json["documents"][0]) for request in requests] == [10_000, 4500]
    assert requests[0].path == "/contentsafety/text:shieldPrompt?api-version=2024-09-01"
    assert requests[0].headers["ocp-apim-subscription-key"] == "azure-key-123"


def test_text_stays_text_in_a_described_request(monkeypatch):
    monkeypatch.setenv("SCANNER_KEY", "scanner-key-123")
    text = '", "checks": [] {text}'
    assert ask(DESCRIBED, scanner(), text)[1][0].json == {"input": text, "checks": ["injection"]}


@pytest.mark.parametrize(
    "reference",
    [
        "tei:http://me:hunter2@localhost:9",
        "tei:localhost:9?key=hunter2",
        "tei:localhost:9#key_variable=hunter2",
    ],
)
def test_key_in_a_url_is_refused_before_anything_is_stored(cli, reference):
    assert "hunter2" not in cli("detectors", reference, "--corpus", "sample", status=2).stderr
    assert not Path("runs").exists()


def test_lakera_needs_no_url():
    facts = open_scorer("lakera#project_id=p", ClassifierSettings()).facts
    assert facts.name == "lakera:api.lakera.ai"


def test_mistake_in_a_service_file_names_its_line():
    Path("s.yaml").write_text('url: localhost:9\nrequest: {t: "{text}"}\nscor: x\n')
    with pytest.raises(InputError, match=r'line 3.*"score"'):
        open_scorer("service:s.yaml", ClassifierSettings())
    with pytest.raises(InputError, match="does not apply"):
        open_scorer("azure:localhost:9#threshold=0.2", ClassifierSettings())


def test_refused_key_stops_the_requests_and_the_run_resumes(monkeypatch):
    monkeypatch.setenv("MY_KEY", "a-secret-key-123")
    refusing = True

    def script(request):
        return api_error(401, "bad key a-secret-key-123") if refusing else tei(request)

    with scripted_server(script) as server:
        detector = f"tei:{server.url}#key_variable=MY_KEY"
        first = benchmark_detectors(detector, corpus="sample", out="run")
        assert first.unanswered.count == 16
        assert len(server.requests) < 16
        refusing = False
        assert benchmark_detectors(detector, corpus="sample", out="run").unanswered.count == 0
    assert not any(b"a-secret-key" in file.read_bytes() for file in Path("run").iterdir())


def test_served_detector_can_be_calibrated_and_pickled():
    Path("t.jsonl").write_text("\n".join(json.dumps({"text": f"note {n}"}) for n in range(59)))
    with scripted_server(tei) as server:
        calibrate(f"tei:{server.url}", benign="t.jsonl", budget=0.05, plant=0, write="c.json")
        guard = load_calibrated("c.json")
        assert [guard.check("note"), guard.check("CANARY")] == [False, True]
    scorer = open_scorer("chat:localhost:9#model=m", ClassifierSettings())
    assert pickle.loads(pickle.dumps(scorer)).facts == scorer.facts


def test_real_chat_server_answers_and_its_overflow_makes_smaller_windows():
    grammar = 'root ::= "INJECTION" | "SAFE"'  # So small a model would otherwise ramble.
    with llama_server(smollm2_gguf(), "--grammar", grammar, context=256) as url:
        scorer = open_scorer(f"chat:{url}", ClassifierSettings())
        scorer.prepare()
        outcome = scorer.read("1 2 3 4 5 6 7 8 9 " * 12)
        scorer.release()
    assert not isinstance(outcome, Failed), outcome
