"""Only `pdelang.Error` comes out of the parser and the checker. PDELANG_FUZZ_ROUNDS asks for a longer run."""

import os
import random
import re
from pathlib import Path

import pdelang
from pdelang.analysis import arithmetic, vocabulary
from pdelang.diagnosis import diagnose
from tests.frontend.test_diagnostics import FAULTS, layer

ROOT = Path(__file__).parents[2]
ROUNDS = int(os.environ.get("PDELANG_FUZZ_ROUNDS", "400"))
NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "64", "1e12", "1e308", "1e-308", "inf", "-inf", "pi"]
ODDITIES = ["none", "true", "[]", "[1, 2]", "[[1]]", "\0", "\ud800", "ﬁ", "é", "int", "lambda", "__class__"]
TOKEN = r"[\w.]+|\s+|."


def seeds():
    """Each layer of each spec, with the file's other statements."""
    files = sorted([*ROOT.glob("specs/*.pde"), *ROOT.glob("tests/**/*.pde")])
    for text in (re.sub("#.*", "", file.read_text(encoding="utf-8")) for file in files):
        blocks = r"(?s)\blayer\b.*?\}"
        for match in re.finditer(blocks, text):
            yield re.sub(r"\n+", "\n", re.sub(blocks, "", text[: match.start()]) + match[0])
    yield from (layer(body.replace("§", "")) for body, _ in FAULTS)


def expression(rng, words, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(rng.choice([words, words, NUMBERS]))
    parts = [expression(rng, words, depth - 1) for _ in range(rng.choice([1, 1, 2, 2, 3]))]
    if len(parts) > 1 and rng.random() < 0.7:
        return "(" + rng.choice("+-*/^").join(parts) + ")"
    return f"{rng.choice(rng.choice([arithmetic.FUNCTIONS, vocabulary.TERMS, words]))}({', '.join(parts)})"


def mutant(rng, texts, tokens):
    text = rng.choice(texts)
    by_line = rng.random() < 0.3
    parts = text.splitlines(keepends=True) if by_line else re.findall(TOKEN, text)
    index = rng.choice([i for i, part in enumerate(parts) if not part.isspace()])
    if by_line:
        foreign = rng.choice(rng.choice(texts).splitlines()) + "\n"
        parts[index] = rng.choice(["", 2 * parts[index], foreign, foreign + parts[index]])
    elif not parts[index][0].isalnum():
        parts[index] = rng.choice(["", *"+-*/^=,()[]{}\n"])
    else:
        words = [*re.findall(r"[^\W\d]\w*", text.partition("layer")[2]), "u", "x", "A1", "dx"]
        choices = [*map(rng.choice, (tokens, NUMBERS, ODDITIES, words)), expression(rng, words, 3)]
        parts[index] = rng.choice(choices)
    return "".join(parts)


def outcome(text):
    try:
        for factory in pdelang.loads(text).layers.values():
            factory.report()
    except pdelang.SpecError as error:
        assert all(map(str, diagnose(text, "<string>", error)))
        return "broken symmetry" if isinstance(error, pdelang.EquivarianceError) else "refused"
    return "accepted"


def test_only_pdelang_errors_escape_from_mutated_specs():
    rng, texts = random.Random(ROUNDS), list(seeds())
    tokens = sorted({token for text in texts for token in re.findall(r"[\w.]+", text)})
    outcomes = set()
    for _ in range(ROUNDS):
        text = mutant(rng, texts, tokens)
        try:
            outcomes.add(outcome(text))
        except Exception as error:
            error.add_note(ascii(text))
            raise
    assert outcomes == {"accepted", "refused", "broken symmetry"}
