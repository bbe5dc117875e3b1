"""--help opens with what most people need, and groups the rest."""

import re

import pytest
import typer

from search.cli.commands import app

COMMANDS = typer.main.get_command(app).commands


@pytest.fixture
def sections(cli, monkeypatch):
    """Give a command's help at 80 columns: the first word of each entry, by its section's title."""
    monkeypatch.setenv("COLUMNS", "80")

    def read(*command):
        output = cli(*command, "--help")
        assert output.code == 0
        assert max(map(len, output.out.splitlines())) <= 80
        found = re.findall(r"^(\S.*):\n((?:  .*\n)+)", output.out, re.M)
        return {title: re.findall(r"^  ([^\s,]+)", entries, re.M) for title, entries in found}

    return read


@pytest.mark.parametrize(
    ("command", "common"),
    [
        ("start", "--taxonomy --dataset --backbone --trials --epochs --name --dry-run"),
        ("benchmark", "--methods --dataset --backbone --seeds --epochs --name --dry-run"),
        ("run", "--method --dataset --backbone --epochs --set --save"),
        ("fit", "--save --time --backbone --positive --recall --dry-run"),
        ("worker", "--storage --study --device --slots --exit-when-idle"),
    ],
)
def test_a_long_help_opens_with_a_few_flags_and_groups_the_rest(sections, command, common):
    groups = {title: flags for title, flags in sections(command).items() if title != "Arguments"}
    assert next(iter(groups.items())) == ("Common options", common.split())
    assert max(map(len, groups.values())) <= 12
    assert len(groups["Other options"]) <= 6, "Give the new option a panel."


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_listed_once(sections, command):
    listed = [word for words in sections(command).values() for word in words if word[0] == "-"]
    flags = [param.opts[0] for param in COMMANDS[command].params if param.opts[0][0] == "-"]
    assert sorted(listed) == sorted([*flags, "--help"])


def test_a_short_help_is_one_list(sections):
    assert list(sections("predict")) == ["Arguments", "Options"]


def test_the_commands_are_grouped_and_those_that_train_come_first(sections):
    groups = sections()
    assert groups.pop("Options") == ["--version", "--help"]
    assert next(iter(groups.items())) == ("Train", ["fit", "start", "benchmark", "run"])
    assert max(map(len, groups.values())) <= 6
    assert sorted(name for names in groups.values() for name in names) == sorted(COMMANDS)


def test_no_text_is_cut_short_and_defaults_are_given(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = " ".join(cli("start", "--help").out.split())
    assert "postgresql://USER:PASSWORD@HOST/DATABASE" in text
    assert "--trials N Settings to try in each study. Default: 30." in text


@pytest.mark.parametrize("words", [[], ["data"]])
def test_a_missing_command_gives_the_help(cli, words):
    assert cli(*words) == cli(*words, "--help")
