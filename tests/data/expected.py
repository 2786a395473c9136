"""Writes expected.json: what Transformers and sentence-transformers give, in float32.

Run it with a Python that has both, and with HF_HOME at the test models.
"""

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


vectors = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").encode(TEXTS)
expected = {
    "chat": dict(answers("HuggingFaceTB/SmolLM2-135M-Instruct", PROMPTS, True)),
    "base": dict(answers("openai-community/gpt2", OPENINGS, False)),
    "vectors": {t: [round(x, 4) for x in v] for t, v in zip(TEXTS, vectors.tolist(), strict=True)},
}
Path(__file__).with_suffix(".json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")
