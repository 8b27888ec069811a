"""The CTC search over words, against trying every path."""

import itertools
import json
import math
import random

import pytest

UNIGRAMS = {
    "</s>": (-0.9, 0),
    "<s>": (-99, -0.3),
    "<unk>": (-1.5, 0),
    "a": (-0.6, -0.2),
    "ab": (-0.8, -0.4),
    "bb": (-1, 0),
}
LONGER = {("<s>", "ab"): (-0.3, -0.1), ("a", "a"): (-1.4, 0), ("ab", "a"): (-0.2, -0.5), ("<s>", "ab", "a"): (-0.1, 0)}
NGRAMS = {**{(word,): entry for word, entry in UNIGRAMS.items()}, **LONGER}
WEIGHT, WORD_SCORE = 0.8, -0.5


def arpa_text():
    lines = ["\\data\\", *(f"ngram {n}={sum(len(key) == n for key in NGRAMS)}" for n in (1, 2, 3))]
    for n in 1, 2, 3:
        lines += [f"\\{n}-grams:", *(f"{p}\t{' '.join(key)}\t{b}" for key, (p, b) in NGRAMS.items() if len(key) == n)]
    return "\n".join([*lines, "\\end\\"])


def lm_score(words):
    def score(key):
        return NGRAMS[key][0] if key in NGRAMS else NGRAMS.get(key[:-1], (0, 0))[1] + score(key[1:])

    known = ["<s>", *(word if word in UNIGRAMS else "<unk>" for word in words), "</s>"]
    return math.log(10) * sum(score(tuple(known[max(i - 2, 0) : i + 1])) for i in range(1, len(known)))


def label_probabilities(logits):
    """The blank is the last class."""
    probs = [[math.exp(x) / sum(map(math.exp, row)) for x in row] for row in logits]
    sums = {}
    for path in itertools.product(range(len(logits[0])), repeat=len(logits)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != len(logits[0]) - 1)
        sums[labels] = sums.get(labels, 0) + math.prod(row[label] for row, label in zip(probs, path, strict=True))
    return sums


def search(project, vocabulary, words, seed=0, frames=6, status=0, **options):
    rng = random.Random(seed)
    logits = [[round(rng.gauss(0, 1.5), 2) for _ in range(len(vocabulary["labels"]) + 1)] for _ in range(frames)]
    project.write("lm.arpa", arpa_text())
    words = {"lm": "lm.arpa", "lm_weight": WEIGHT, "word_score": WORD_SCORE, **words}
    node = {"class": "ctc_search", "from": "data", "vocab_of": "classes", "words": words}
    project.write(
        "config.yaml",
        json.dumps(
            {
                "dev": {"class": "StaticDataset", "data": [{"data": logits}]},
                "extern_data": {"classes": {"vocab": vocabulary}},
                "network": {"best": {**node, "beam_size": 99999, "beam_threshold": 1000, **options}},
                "outputs": {"best": "best"},
                "batch_size": 999,
            }
        ),
    )
    result = project.run("forward", "config.yaml", "--format", "jsonl", status=status)
    return (json.loads(result.stdout)["best"] if status == 0 else result.stderr), logits


def check_exhaustive(found, logits, readings, bonus=lambda word: 0):
    """`readings` gives the sequences of words that some labels spell."""
    best = {}
    for labels, probability in label_probabilities(logits).items():
        for words in readings(labels):
            score = math.log(probability) + WEIGHT * lm_score(words) + sum(WORD_SCORE + bonus(word) for word in words)
            best[" ".join(words)] = max(score, best.get(" ".join(words), -math.inf))
    assert len(best) > 5
    assert {entry["text"]: entry["score"] for entry in found} == pytest.approx(best, abs=1e-4)
    assert found[0]["text"] == max(best, key=best.get)
    assert found[0]["scores"]["lm"] == pytest.approx(lm_score(found[0]["text"].split()), abs=1e-4)


LETTERS = {"class": "CharacterTargets", "labels": ["a", "b", " "]}


def words_of_letters(labels):
    return "".join("ab "[label] for label in labels).split()


@pytest.mark.parametrize("seed", [0, 1])
def test_the_words_of_the_language_model_are_spelt_in_letters(project, seed):
    def readings(labels):
        return [words_of_letters(labels)] * all(word in UNIGRAMS for word in words_of_letters(labels))

    check_exhaustive(*search(project, LETTERS, {}, seed), readings)


def test_other_words_pass_at_their_cost_and_boosted_ones_gain(project):
    boosts = {"bab": 2, "a": -1}
    found, logits = search(project, LETTERS, {"unknown_score": -3, "boost": boosts})
    check_exhaustive(
        found,
        logits,
        lambda labels: [words_of_letters(labels)],
        lambda word: boosts.get(word, -3 * (word not in UNIGRAMS)),
    )


def test_a_lexicon_of_phonemes_may_have_variants_and_homophones(project):
    lexicon = [("a", "X"), ("a", "Y Z"), ("ab", "X Y"), ("bb", "X Y"), ("new", "Z Z")]
    project.write("lexicon.txt", "\ufeff" + "\r\n\r\n".join(f"{word}\t{labels}" for word, labels in lexicon))

    def readings(labels):
        yield from [[]] * (not labels)
        for word, spelling in lexicon:
            own = tuple("XYZ".index(name) for name in spelling.split())
            if labels[: len(own)] == own:
                yield from ([word, *rest] for rest in readings(labels[len(own) :]))

    check_exhaustive(*search(project, {"labels": ["X", "Y", "Z"]}, {"lexicon": "lexicon.txt"}, frames=5), readings)


def test_a_lexicon_may_spell_the_separator_out(project):
    project.write("lexicon.txt", "a a |\nab a b |\nbb b b |\n")
    spelt, _ = search(project, {"labels": ["a", "b", "|"]}, {"lexicon": "lexicon.txt", "separator": "|"})
    assert spelt == search(project, LETTERS, {})[0]


def test_a_narrow_beam_always_ends_in_whole_words(project):
    for seed in range(4):
        found, _ = search(project, LETTERS, {}, seed, frames=60, beam_size=1, beam_threshold=2)
        assert set(found[0]["text"].split()) <= set(UNIGRAMS)
        assert math.isfinite(found[0]["score"])


@pytest.mark.parametrize(
    ("lexicon", "message"),
    [
        ("a a\n\nab a q\n", "lexicon.txt:3: the word 'ab' has the label 'q', which the model does not have"),
        ("a\n", "lexicon.txt:1: the word 'a' has no labels"),
        ("A a\n", "has none of its words"),
        ("\n", "the lexicon has no words"),
    ],
)
def test_a_wrong_lexicon_is_refused(project, lexicon, message):
    project.write("lexicon.txt", lexicon)
    assert message in search(project, LETTERS, {"lexicon": "lexicon.txt"}, status=2)[0]


def test_a_language_model_that_the_labels_cannot_spell_is_refused(project):
    assert "spell none of its words" in search(project, {"labels": ["X", "Y"]}, {}, status=2)[0]


@pytest.mark.parametrize("synchronous", ["time", "label"])
def test_a_beam_is_never_worse_than_the_greedy_labels_and_its_scores_are_exact(project, synchronous):
    rng = random.Random(0)
    paths = [[rng.randrange(30) if rng.random() < 0.2 else 30 for _ in range(300)] for _ in range(2)]
    data = [
        {"data": [[round(rng.gauss(0, 1.5) + 6.5 * (c == best), 2) for c in range(31)] for best in path]}
        for path in paths
    ]
    network = {"greedy": {"class": "ctc_search", "from": "data"}}
    network["beam"] = {"class": "ctc_search", "from": "data", "beam_size": 3, "synchronous": synchronous}
    for name in "greedy", "beam":
        network[f"{name}_list"] = {"class": "hypotheses", "from": name}
        network[f"{name}_exact"] = {"class": "ctc_score", "from": "data", "target": f"{name}_list"}
    project.write(
        "config.yaml",
        json.dumps(
            {
                "dev": {"class": "StaticDataset", "data": data},
                "batch_size": 10**6,
                "network": network,
                "outputs": {name: name for name in ("beam", "greedy_exact", "beam_exact")},
            }
        ),
    )
    for line in map(json.loads, project.run("forward", "config.yaml").stdout.splitlines()):
        assert [entry["score"] for entry in line["beam"]] == pytest.approx(line["beam_exact"], abs=1e-3)
        assert line["beam"][0]["score"] > line["greedy_exact"][0] - 1e-3
