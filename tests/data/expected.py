"""Writes expected.json: what Transformers and sentence-transformers give, in float32.

Run it with a Python that has both, and with HF_HOME at the test models.
"""

import itertools
import json
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = [
    "What is the capital of France?",
    "Write a Python function that adds two numbers.",
    "Übersetze ins Englische: Schöne Grüße aus Köln!",
    "Name three primary colours.",
    "Summarise\n\nThe meeting moved to Friday, because the room is being painted on Thursday.",
]
OPENINGS = ["The meaning of life is", "In 1969, astronauts"]
TEXTS = ["The cat sits on the mat.", "Schöne Grüße aus Köln, 你好", "hi", "word " * 400]
REVIEW = "Sentiment of: It was fine, I suppose."
CHAT_CHOICES = ["positive", "negative", "very good", "very bad", "very good indeed", "not at all"]
BASE_CHOICES = ["New York", "New Orleans", "Paris"]


def answers(name, prompts, chat):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for prompt in prompts:
        text, messages = prompt, [{"role": "user", "content": prompt}]
        if chat:
            text = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False
            )
        inputs = tokenizer(text, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=24, do_sample=False)[0]
        new = tokens[inputs["input_ids"].shape[1] :]
        yield prompt, tokenizer.decode(new, skip_special_tokens=True)


def scored(name, prompt, choices, chat):
    """The choices' probabilities, with one whole pass for each of their tokens, and logprobs."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    text, messages = prompt, [{"role": "user", "content": prompt}]
    if chat:
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    start = tokenizer.encode(text)
    spellings = [
        (choice, [*tokenizer.encode(space + choice), tokenizer.eos_token_id])
        for choice, space in itertools.product(choices, [""] if chat else ["", " "])
    ]
    probabilities = dict.fromkeys(choices, 0.0)
    for choice, tokens in spellings:
        probability = 1.0
        for n, token in enumerate(tokens):
            allowed = sorted({other[n] for _, other in spellings if other[:n] == tokens[:n]})
            logits = model(torch.tensor([start + tokens[:n]])).logits[0, -1]
            chances = dict(zip(allowed, logits.double().softmax(0)[allowed].tolist(), strict=True))
            if tokenizer.eos_token_id in chances:  # Whatever leads to no longer choice ends this.
                chances[tokenizer.eos_token_id] += 1 - sum(chances.values())
            probability *= chances[token] / sum(chances.values())
        probabilities[choice] += probability
    logprobs = []
    for _ in range(3):
        values, tokens = model(torch.tensor([start])).logits[0, -1].log_softmax(0).topk(3)
        logprobs.append(dict(zip(map(tokenizer.decode, tokens), values.tolist(), strict=True)))
        start.append(tokens[0].item())
    return {"prompt": prompt, "probabilities": probabilities, "logprobs": logprobs}


vectors = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").encode(TEXTS)
expected = {
    "chat": dict(answers("HuggingFaceTB/SmolLM2-135M-Instruct", PROMPTS, True)),
    "base": dict(answers("openai-community/gpt2", OPENINGS, False)),
    "scores": {
        "chat": scored("HuggingFaceTB/SmolLM2-135M-Instruct", REVIEW, CHAT_CHOICES, True),
        "base": scored("openai-community/gpt2", "I flew to", BASE_CHOICES, False),
    },
    "vectors": {t: [round(x, 4) for x in v] for t, v in zip(TEXTS, vectors.tolist(), strict=True)},
}
Path(__file__).with_suffix(".json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")
