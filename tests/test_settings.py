"""A file, variables and flags, and what a mistake in them says."""

import re
from pathlib import Path

import pytest

from blendcast.errors import BlendcastError
from blendcast.security import Security
from blendcast.settings import SECTIONS, load_settings

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text="", variables=(), **flags):
        (file := tmp_path / "blendcast.toml").write_text(text)
        for name, value in dict(variables).items():
            monkeypatch.setenv(name, value)
        return load_settings(file, **flags)

    return load


def test_no_file_is_needed_and_metrics_stay_on_this_machine():
    settings = load_settings()
    assert (settings.kafka.bootstrap, settings.metrics.host) == ("localhost:9092", "127.0.0.1")


def test_flags_beat_variables_and_variables_beat_the_file(load):
    settings = load(
        '[kafka]\nbootstrap = "file:1"\ngroup = "file"\ninput_topic = "file"',
        {"BLENDCAST_BOOTSTRAP": "variable:1", "BLENDCAST_KAFKA_GROUP": "variable"},
        kafka={"bootstrap": "flag:1", "group": None},
    )
    kafka = settings.kafka
    assert (kafka.bootstrap, kafka.group, kafka.input_topic) == ("flag:1", "variable", "file")


def test_variables_hold_lists_and_durations(load):
    settings = load(
        "", {"BLENDCAST_EXPERTS": "gam, gbm", "BLENDCAST_WAIT": "1h30m", "BLENDCAST_EXPIRE": "off"}
    )
    assert (settings.defaults.experts, settings.defaults.wait) == (("gam", "gbm"), 5_400_000)


def test_the_variables_that_kubernetes_adds_are_no_mistake(load):
    added = {"BLENDCAST_SERVICE_HOST": "10.0.0.1", "BLENDCAST_PORT": "tcp://10.0.0.1:9464"}
    assert load("", added).metrics.port == 9464


def test_a_group_inherits_the_defaults_but_not_another_rules_tuning(load):
    settings = load(
        '[defaults]\nrule = "ewa"\neta = 2\nwait = "1m"\n'
        '[[groups]]\nmatch = "a/*"\n[[groups]]\nmatch = "b/*"\nrule = "prod"'
    )
    assert [(group.name, group.eta, group.wait) for group in settings.groups] == [
        ("a/*", 2, 60_000),
        ("b/*", None, 60_000),
    ]


def test_a_file_saved_on_windows_is_read(load):
    assert load('\ufeff[defaults]\r\nloss = "absolute"\r\n').defaults.loss == "absolute"


@pytest.mark.parametrize(
    ("text", "variables", "message"),
    [
        ("[kafka]\nbootstrapp = 'a:1'", {}, "did you mean kafka.bootstrap"),
        ("[[groups]]\nmatch = 'a'\nwiat = '1s'", {}, "did you mean wait"),
        ("", {"BLENDCAST_BOOSTRAP": "a:1"}, "did you mean BLENDCAST_BOOTSTRAP"),
        ("[defaults]\nwait = 10", {}, "defaults.wait: 10 is not a duration"),
        ("[kafka]\nbootstrap = 'kafka://a'", {}, "HOST:PORT"),
        ("[kafka]\nblends_topic = 'blendcast.events'", {}, "must all differ"),
        ("[[groups]]\nrule = 'prod'", {}, "needs a pattern"),
        ("[[groups]]\nmatch = 'a'\n[[groups]]\nmatch = 'a'", {}, "two groups are named 'a'"),
        ("[defaults]\nexperts = ['a', 'a']", {}, "twice"),
        ("groups = 3", {}, "groups"),
        ("[kafka", {}, "cannot read the settings.*table declaration"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(load, text, variables, message):
    with pytest.raises(BlendcastError, match=message) as caught:
        load(text, variables)
    assert "\n" not in str(caught.value)


def test_every_setting_is_in_the_docs_and_their_example_loads(load):
    page = (DOCS / "settings.md").read_text()
    keys = {key for section in SECTIONS.values() for key in section.model_fields} - set(Security.model_fields)
    assert [key for key in keys if f"`{key}`" not in page] == []
    assert load(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]).groups
