"""The routes for encoders, speech and the list of models, through OpenAI's own client."""

import wave

import numpy as np
import openai
import pytest
from tokenizers import Tokenizer

from support import real_models
from support.commands import SPEECH
from support.real_models import CHAT, EMBEDDER, RERANKER, WHISPER
from support.whisper import scripted_whisper

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI has deprecated two routes.


@pytest.fixture
def client(server, real_home):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


def test_embeddings(client, real_served):
    assert client.embeddings.create(model=EMBEDDER, input="Note: \uf061\ufffd").data[0].unreadable
    texts = ["a cat", "the quick brown fox"]
    expected = [result["embedding"] for result in real_served("embed", EMBEDDER, *texts).ok]
    for options in ({}, {"encoding_format": "float", "dimensions": 384}):  # base64 by default
        reply = client.embeddings.create(model=EMBEDDER, input=texts, **options)
        assert np.allclose([entry.embedding for entry in reply.data], expected, atol=1e-6)
        assert reply.usage.prompt_tokens == 4 + 6
    with pytest.raises(openai.BadRequestError, match="384"):
        client.embeddings.create(model=EMBEDDER, input="a", dimensions=385)


@pytest.mark.parametrize(
    ("format", "mark"), [("text", "park.\n"), ("srt", "1\n00:00:00,"), ("vtt", "WEBVTT\n")]
)
def test_transcription_documents(client, format, mark):
    text = client.audio.transcriptions.create(model=WHISPER, file=SPEECH, response_format=format)
    assert mark in text
    assert "park" in text


def test_transcription_in_detail(client):
    detail = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    reply = client.audio.transcriptions.create(model=WHISPER, file=SPEECH, **detail)
    assert (reply.language, round(reply.duration)) == ("en", 4)
    assert [word.word for word in reply.words] == reply.text.split()
    assert "".join(segment.text for segment in reply.segments).strip() == reply.text


def test_translation(client):
    spanish = SPEECH.with_name("spanish.opus")
    heard = client.audio.transcriptions.create(model=WHISPER, file=spanish).text
    assert client.audio.translations.create(model=WHISPER, file=spanish).text not in ("", heard)
    with pytest.raises(openai.BadRequestError):
        client.audio.translations.create(model=WHISPER, file=b"no audio")


def test_models(client, babbler):
    assert {CHAT, EMBEDDER, WHISPER, "babbler"} <= {model.id for model in client.models.list()}
    assert client.models.retrieve(CHAT).context_length == 8192


def test_dimensions_and_token_arrays(client):
    def vectors(given, **more):
        reply = client.embeddings.create(model=EMBEDDER, input=given, **more)
        return np.array([entry.embedding for entry in reply.data])

    (whole,) = vectors("a cat")
    short = whole[:8] / np.linalg.norm(whole[:8])
    assert np.allclose(vectors("a cat", dimensions=8), [short], atol=1e-6)
    tokenizer = Tokenizer.from_file(str(real_models.folder(EMBEDDER) / "tokenizer.json"))
    tokenizer.no_padding()
    tokens = tokenizer.encode("a cat").ids
    assert np.allclose(vectors(tokens), [whole], atol=1e-6)
    assert np.allclose(vectors([tokens, tokens]), [whole, whole], atol=1e-6)
    for wrong in ([10**6], [-1], [[]], [1, "a"], [True]):
        with pytest.raises(openai.BadRequestError):
            vectors(wrong)
    for wrong in (0, 1.5, True):
        with pytest.raises(openai.BadRequestError, match="dimensions"):
            vectors("a cat", dimensions=wrong)


def test_rerank(server, real_home):
    def rerank(**more):
        body = {"model": RERANKER, "query": "What is the capital of France?"}
        return server.http.post("/v1/rerank", json=body | {"documents": documents} | more).json()

    documents = ["Cats purr.", {"text": "Paris is the capital of France."}, "France has wine."]
    results = rerank()["results"]
    assert [result["index"] for result in results] == [1, 2, 0]
    assert 1 > results[0]["relevance_score"] > 0.9 > 0.1 > results[2]["relevance_score"] > 0
    assert results[0].pop("document") == documents[1]
    assert [result["unreadable"] for result in rerank(documents=["😡" * 99])["results"]] == [True]
    assert rerank(top_n=1, return_documents=False)["results"] == results[:1]
    for name, wrong in [("documents", []), ("documents", "a"), ("query", 1), ("top_n", 0)]:
        assert rerank(**{name: wrong})["error"]["param"] == name
    assert rerank(model=EMBEDDER)["error"]["message"] == f"{EMBEDDER} is an embedding model"


def test_a_streamed_transcription_adds_up_to_the_whole(client, workspaces, tmp_path):
    model = scripted_whisper(workspaces / "streaming-whisper").name
    with wave.open(str(SPEECH)) as short, wave.open(str(tmp_path / "long.wav"), "wb") as long:
        long.setparams(short.getparams())
        long.writeframes(short.readframes(short.getnframes()) * 10)
    ask = {"model": model, "file": tmp_path / "long.wav"}
    *deltas, done = client.audio.transcriptions.create(**ask, stream=True)
    assert (len(deltas) > 1, done.type) == (True, "transcript.text.done")
    whole = client.audio.transcriptions.create(**ask).text
    assert "".join(event.delta for event in deltas) == done.text == whole
    with pytest.raises(openai.BadRequestError, match="response_format"):
        client.audio.transcriptions.create(**ask, stream=True, response_format="srt")
    with pytest.raises(openai.BadRequestError) as caught:
        client.audio.transcriptions.create(model=model, file=b"no audio", stream=True)
    assert caught.value.body["message"] == "file: it is text, not audio"
