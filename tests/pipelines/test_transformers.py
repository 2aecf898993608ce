"""`CRFTagger` with the real `Trainer`, on tiny random encoders."""

import itertools
import math
import random

import pytest

from tests.test_docs import check_torch_section

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")

from fastcrf.transformers import CRFTagger  # noqa: E402
from tests.pipelines.encoders import KINDS, save_encoder  # noqa: E402

pytestmark = [
    pytest.mark.slow,
    pytest.mark.unchecked,
    pytest.mark.filterwarnings("ignore:.*pin_memory"),  # Trainer's default, without a GPU
]
LABELS = ["CITY", 7]


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folders = {kind: tmp_path_factory.mktemp(kind) for kind in KINDS}
    for kind, folder in folders.items():
        save_encoder(kind, folder)
    return folders


def corpus(count, sentences):
    """Make texts of that many sentences, each with one span."""
    rng, texts, spans = random.Random(count), [], []
    for _ in range(count):
        text, own = "", []
        for _ in range(sentences):
            name, label = rng.choice([("Oslo", "CITY"), ("new york", "CITY"), ("42", 7)])
            text += rng.choice(["we flew to ", "ask ", "is far to "])
            own.append((len(text), len(text) + len(name), label))
            text += name + rng.choice([". ", " is far. "])
        texts.append(text)
        spans.append(own)
    return texts, spans


def trainer(tagger, data, folder, processing_class=None, **options):
    defaults = {"learning_rate": 2e-3, "max_steps": 150, "save_strategy": "no", "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, disable_tqdm=True, **defaults | options)
    return transformers.Trainer(
        tagger, arguments, train_dataset=data, eval_dataset=data, processing_class=processing_class
    )


def tags_of(tagger, data):
    return [[tagger.tags[tag] for tag in row["labels"] if tag != -100] for row in data]


def shaken(tagger):
    """Give an untrained tagger scores under which it finds many spans."""
    torch.manual_seed(0)
    torch.nn.init.normal_(tagger.classifier.weight)
    for parameter in tagger.crf.parameters():
        torch.nn.init.normal_(parameter, std=0.01)
    return tagger


@pytest.mark.parametrize("kind", KINDS)
def test_trainer_teaches_it_and_it_comes_back_whole(encoders, kind, tmp_path):
    torch.manual_seed(0)
    tagger = CRFTagger.from_pretrained(encoders[kind], labels=LABELS, window=24)
    training = trainer(tagger, tagger.encode(*corpus(40, 3)), tmp_path)
    training.train()
    texts, spans = corpus(2, 30)  # of many windows
    found = tagger.predict([*texts, "", " \n"])
    assert [[span[:3] for span in own] for own in found] == [*spans, [], []]
    assert tagger.training

    training.save_model(tmp_path / "saved")
    again = CRFTagger.from_pretrained(tmp_path / "saved")
    assert again.predict([*texts, "", " \n"]) == found
    torch.testing.assert_close(again.state_dict(), tagger.state_dict(), rtol=0, atol=0)


def test_the_encoder_keeps_its_weights(encoders):
    tagger = CRFTagger.from_pretrained(encoders["bert"], labels=LABELS)
    original = transformers.AutoModel.from_pretrained(encoders["bert"])
    torch.testing.assert_close(tagger.encoder.state_dict(), original.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_each_word_gets_one_tag_whatever_its_pieces(encoders, kind):
    tagger = CRFTagger.from_pretrained(encoders[kind], labels=LABELS)
    text = "👋 to  Oslo\r\ncafe\u0301 10mg \ud83d [SEP]"
    spans = [(6, 17, "CITY"), (18, 20, 7), (20, 22, 7)]
    data = tagger.encode([text], [spans])
    tags = list(itertools.chain(*tags_of(tagger, data)))
    assert tags == ["O", "O", "B-CITY", "I-CITY", "B-7", "B-7", "O", "O", "O", "O"]
    separators = [(row["input_ids"] == tagger.tokenizer.sep_token_id).sum() for row in data]
    assert max(separators) == (kind != "gpt2")


def test_a_span_inside_a_word_is_widened_unless_units_are_characters(encoders):
    tagger = CRFTagger.from_pretrained(encoders["bert"], labels=LABELS)
    with pytest.warns(UserWarning, match="'Os' became 'Oslo'"):
        assert tags_of(tagger, tagger.encode(["Oslo"], [[(0, 2, 7)]])) == [["B-7"]]
    tagger = CRFTagger.from_pretrained(encoders["bert"], labels=LABELS, units="characters")
    assert tags_of(tagger, tagger.encode(["Oslo"], [[(0, 2, 7)]])) == [["B-7", "O", "O"]]


@pytest.mark.parametrize("window", [3, 4, 9, 32])
def test_windows_tag_each_word_once_and_may_begin_inside_a_span(encoders, window):
    tagger = CRFTagger.from_pretrained(encoders["bert"], labels=LABELS, window=window)
    text = "ask " + "Oslo far " * 40 + "."
    data = tagger.encode([text], [[(4, len(text) - 2, "CITY")]])
    rows = tags_of(tagger, data)
    assert list(itertools.chain(*rows)) == ["O", "B-CITY", *["I-CITY"] * 79, "O"]
    assert sum(row[0] == "I-CITY" for row in rows) > 2
    assert tagger(**transformers.default_data_collator(list(data)))["loss"].isfinite()


def test_one_span_crosses_every_window(encoders):
    tagger = CRFTagger.from_pretrained(encoders["bert"], labels=LABELS, window=8)
    inside = tagger.tags.index("I-CITY")
    tagger.crf.transitions.data[inside, inside] = 1  # only the CRF knows of the span
    text = " ".join(["Oslo is far"] * 500)
    assert tagger.predict([text]) == [[(0, len(text), "CITY", pytest.approx(1))]]


def test_spans_and_loss_agree_with_every_labelling_enumerated(encoders):
    tagger = shaken(CRFTagger.from_pretrained(encoders["bert"], labels=["X"])).requires_grad_(False)
    text, edges = "Oslo is far", [(0, 4), (5, 7), (8, 11)]
    states = tagger.encoder(**tagger.tokenizer(text, return_tensors="pt"))[0][0]
    emissions, crf = tagger.classifier(states[[1, 4, 5]]), tagger.crf

    def score(a, b, c):
        chain = crf.start_transitions[a] + crf.transitions[[a, b], [b, c]].sum()
        return emissions[[0, 1, 2], [a, b, c]].sum() + 100 * (chain + crf.end_transitions[c])

    def spans(path):
        starts = [i for i, tag in enumerate(path) if tag == 1 or (tag == 2 and i == 0)]
        stops = [next(j for j in range(i + 1, 4) if (*path, 0)[j] != 2) for i in starts]
        return [(edges[i][0], edges[j - 1][1], "X") for i, j in zip(starts, stops, strict=True)]

    paths = [p for p in itertools.product(range(3), repeat=3) if (0, 2) not in (p[:2], p[1:])]
    shares = dict(
        zip(paths, torch.stack([score(*p) for p in paths]).softmax(0).tolist(), strict=True)
    )
    right = [
        (*span, pytest.approx(sum(shares[p] for p in paths if span in spans(p)), abs=1e-5))
        for span in spans(max(paths, key=shares.get))
    ]
    assert right
    assert tagger.predict([text]) == [right]
    batch = transformers.default_data_collator(list(tagger.encode([text], [[(0, 7, "X")]])))
    assert tagger(**batch)["loss"].item() == pytest.approx(-math.log(shares[1, 2, 0]) / 3, rel=1e-4)


def test_batches_do_not_change_the_spans(encoders):
    tagger = shaken(CRFTagger.from_pretrained(encoders["roberta"], labels=LABELS))
    texts = [*corpus(2, 9)[0], "", *corpus(3, 1)[0]]
    alone = [tagger.predict([text], batch_size=1)[0] for text in texts]
    right = [[(*span[:3], pytest.approx(span[3], abs=1e-4)) for span in own] for own in alone]
    assert any(right)
    assert tagger.predict(iter(texts)) == right
    assert tagger.predict([]) == []


def test_transitions_learn_at_a_hundred_times_the_rate(encoders, tmp_path):
    tagger = CRFTagger.from_pretrained(encoders["bert"], labels=LABELS)
    tagger.classifier.requires_grad_(False)
    trainer(tagger, tagger.encode(*corpus(8, 2)), tmp_path, learning_rate=5e-5, max_steps=1).train()
    # Adam's first step is as long as the rate, so two first tags now differ by twice that.
    logs = tagger.crf.marginals(torch.zeros(1, 1, 5))[0, 0].log()
    assert logs[0] - logs[1] == pytest.approx(2 * 2 * 100 * 5e-5, rel=0.01)  # start and end


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing:FutureWarning")  # being renamed
def test_trainer_evaluates_through_the_crf_and_resumes(encoders, tmp_path):
    def run(**resuming):
        tagger = CRFTagger.from_pretrained(encoders["bert"], labels=LABELS)
        data = tagger.encode(*corpus(9, 1)) + tagger.encode(*corpus(3, 9))
        tagger.gradient_checkpointing_enable()
        options = {"save_strategy": "steps", "eval_strategy": "steps", "save_steps": 2}
        options |= {"eval_steps": 2, "max_steps": 4, "load_best_model_at_end": True}
        training = trainer(tagger, data, tmp_path, tagger.tokenizer, **options)
        training.train(**resuming)
        return tagger, training, data

    tagger, training, data = run()
    resumed, _, _ = run(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    for other in resumed, CRFTagger.from_pretrained(tmp_path / "checkpoint-4"):
        torch.testing.assert_close(other.state_dict(), tagger.state_dict())
    tagger.crf.transitions.data[2, 2] = tagger.crf.start_transitions.data[2] = 1
    result = training.predict(data)
    assert (result.predictions == (result.label_ids != -100) * 102 - 100).all()


def test_a_half_precision_encoder_has_a_full_precision_head(encoders, tmp_path):
    tagger = CRFTagger.from_pretrained(encoders["bert"], labels=LABELS, dtype=torch.bfloat16)
    shaken(tagger).save_pretrained(tmp_path)
    again = CRFTagger.from_pretrained(tmp_path)
    assert again.encoder.dtype == torch.bfloat16
    torch.testing.assert_close(again.state_dict(), tagger.state_dict(), rtol=0, atol=0)
    assert again.predict(["we flew to Oslo"]) == tagger.predict(["we flew to Oslo"])


def test_added_pieces_are_saved(encoders, tmp_path):
    tagger = shaken(CRFTagger.from_pretrained(encoders["bert"], labels=LABELS))
    tagger.tokenizer.add_tokens(["quito"])
    tagger.encoder.resize_token_embeddings(len(tagger.tokenizer), mean_resizing=False)
    tagger.save_pretrained(tmp_path)
    assert CRFTagger.from_pretrained(tmp_path).predict(["to quito"]) == tagger.predict(["to quito"])


def test_a_saved_tagger_opens_only_as_itself(encoders, tmp_path):
    CRFTagger.from_pretrained(encoders["bert"], labels=LABELS).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="fastcrf"):
        transformers.AutoModelForTokenClassification.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="with its own labels"):
        CRFTagger.from_pretrained(tmp_path, labels=["OTHER"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": None}, "labels must be a list"),
        ({"labels": "CITY"}, "labels must be a list"),
        ({"labels": []}, "distinct and not empty"),
        ({"labels": [1, "1"]}, "distinct and not empty"),
        ({"labels": [None]}, "cannot hold None"),
        ({"window": 0}, "at least 3"),
        ({"window": 99}, "at most 32"),
        ({"units": "lines"}, "units must be one of"),
    ],
)
def test_bad_options_are_named(encoders, options, message):
    with pytest.raises(ValueError, match=message):
        CRFTagger.from_pretrained(encoders["bert"], **{"labels": LABELS} | options)


@pytest.mark.parametrize(
    ("texts", "spans", "message"),
    [
        ("Oslo", [[]], "texts must be a list"),
        ([None], [[]], "texts cannot hold None"),
        (["a", "b"], [[]], "2 texts, but 1 lists"),
        (["a", "b"], [[], [(0, 1, "PER")]], "text 1, 'b': 'PER' is not among"),
        (["a b"], [[(0, 3, 7), (2, 3, 7)]], "overlap"),
        (["a b"], [[(0, 9, 7)]], "out of range"),
        (["Oslo"], [[(0, 2, 7), (2, 4, 7)]], "shares the token 'Oslo'"),
    ],
)
def test_bad_data_is_named(encoders, texts, spans, message):
    with pytest.raises(ValueError, match=message):
        CRFTagger.from_pretrained(encoders["bert"], labels=LABELS).encode(texts, spans)


def test_the_manual(tmp_path, monkeypatch):
    # A folder of the example's name stands in for the hub's model.
    save_encoder("bert", tmp_path / "sentence-transformers/all-MiniLM-L6-v2", hidden_size=384)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    check_torch_section("Transformers")
