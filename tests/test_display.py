import dataclasses
from html.parser import HTMLParser

import numpy as np
import pytest
from IPython.lib.pretty import pretty

import ocbjax as ocb

CERTIFICATE = ocb.Certificate(
    value=0.61234, improvement=0.10456, delta=0.05, bound="betting", rows=12_000, logger_value=0.45678
)
REPORT = ocb.Report(
    value=0.8,
    lower=0.71046,
    upper=0.82244,
    delta=0.1,
    estimator="ips",
    interval="betting",
    finite_sample=True,
    rows=1000,
    group_limit=None,
    effective_sample_size=735.29,
    mean_weight=1.02,
    max_weight=1.6,
    notes=(),
)
RECOMMENDER = ocb.LearnedRecommender(None, 0.125, 0.25, 0.975, np.zeros((5000, 2)), ())
MARKUP = '<script>alert("&amp;")</script></td><img src=x> $a$'
CONTROLS = "\x1b[2J\r\n\u202e\ud800"


class Page(HTMLParser):
    """What a browser would make of a record."""

    def __init__(self, record):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(record._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def selected(lower_bounds):
    return ocb.Selected(max(lower_bounds, key=lower_bounds.get), None, CERTIFICATE, lower_bounds)


def holding(text):
    """Records with `text` in each place that a user, or a saved file, can fill."""
    noted = dataclasses.replace(CERTIFICATE, notes=(text,))
    key = type("Key", (), {"__repr__": lambda self: text})()
    return [
        noted,
        dataclasses.replace(CERTIFICATE, bound=text),
        dataclasses.replace(REPORT, notes=(text,)),
        ocb.Learned(None, noted),
        selected({key: 0.5, "other": 0.1}),
    ]


def test_a_certificate_prints_its_bounds():
    assert str(CERTIFICATE).splitlines() == [
        "Deploy: the policy beats the logger by at least 0.105.",
        "  value        >= 0.6123  (the logger averaged 0.4568)",
        "  improvement  >= 0.1046",
        "  each with 95% confidence, by the betting bound on 12,000 rows",
    ]
    assert Page(CERTIFICATE).texts == [
        "Deploy: the policy beats the logger by at least 0.105.",
        *("value", "≥ 0.6123", "the logger averaged 0.4568"),
        *("improvement", "≥ 0.1046", "over the logger"),
        "Each with 95% confidence, by the betting bound on 12,000 rows.",
    ]


def test_a_refusal_says_so_in_words_and_gives_its_notes():
    texts = Page(dataclasses.replace(CERTIFICATE, improvement=-0.2, notes=("Few rows.",))).texts
    assert texts[0].startswith("Do not deploy")
    assert "≥ -0.2" in texts
    assert texts[-1] == "Few rows."


def test_a_report_shows_its_interval_and_weights():
    assert Page(REPORT).texts == [
        "Estimated value 0.8, by ips.",
        *("interval", "[0.7105, 0.8224]", "with 90% confidence by betting (finite-sample)"),
        *("effective sample size", "735.3", "of 1,000 rows"),
        *("mean weight", "1.02", "the largest is 1.6"),
    ]
    assert "(asymptotic)" in dataclasses.replace(REPORT, finite_sample=False)._repr_html_()


def test_a_selection_ranks_its_best_candidates():
    texts = Page(selected({f"p{i}": i / 100 for i in range(25)})).texts
    assert texts[:6] == ["Chose 'p24' of 25 candidates.", "p24", "≥ 0.24", "chosen", "p23", "≥ 0.23"]
    assert {"p15", "and 15 more", CERTIFICATE.verdict} <= set(texts)
    assert "p14" not in texts


def test_a_recommender_shows_its_rewards_and_claims_no_certificate():
    for shown in (str(RECOMMENDER), " ".join(Page(RECOMMENDER).texts)):
        words = " ".join(shown.split())
        for part in ("5,000 items", "starting reward 0.125", "validation reward 0.25", "recall 0.975"):
            assert part in words
        assert "no certificate" in words


@pytest.mark.parametrize("record", [*holding("a note"), RECOMMENDER])
def test_ipython_shows_what_print_does(record):
    assert pretty(record) == str(record)


@pytest.mark.parametrize(("marked", "plain"), list(zip(holding(MARKUP), holding("plain"), strict=True)))
def test_markup_is_shown_and_not_obeyed(marked, plain):
    assert Page(marked).tags == Page(plain).tags
    assert Page(marked).texts == [text.replace("plain", MARKUP) for text in Page(plain).texts]


@pytest.mark.parametrize(("marked", "plain"), list(zip(holding(CONTROLS), holding("plain"), strict=True)))
def test_control_characters_are_spelled_out(marked, plain):
    spelled = r"\x1b[2J\r\n\u202e\ud800"
    assert str(marked) == str(plain).replace("plain", spelled)
    assert marked._repr_html_() == plain._repr_html_().replace("plain", spelled)


def test_other_alphabets_are_left_alone():
    assert dataclasses.replace(CERTIFICATE, notes=("größe 年齢",)).verdict.endswith("größe 年齢")
