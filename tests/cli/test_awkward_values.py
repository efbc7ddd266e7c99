"""What scripts pass to commands: unset variables, and options that ask for intervals. And what help says."""

import pytest

import dskv
from dskv.cli.commands import COMMANDS
from dskv.cli.parsing import Parser
from dskv.errors import InputError

SCORE = ["enroll.scp", "-o", "scores.txt"]


def help_of(command):
    return " ".join(Parser(COMMANDS[command]).format_help().split())


@pytest.mark.parametrize(
    ("command", "words"),
    [
        *(("score", [*SCORE, flag, ""]) for flag in ("--train", "--enroll-map", "--utt2spk", "--norm")),
        ("score", [*SCORE, "--cluster", ""]),
        ("score", [*SCORE, "--metadata", "utt2dur", "--metadata", ""]),
        ("score", ["enroll.scp", "", "-o", "scores.txt"]),
        ("metrics", ["scores.txt", "--p-target", ""]),
        ("metrics", ["scores.txt", "--det", ""]),
        ("fuse", ["a.txt", "b.txt", "--weights", ""]),
        ("adapt", ["x.scp", "--model", "", "-o", "new.zarr"]),
    ],
)
def test_an_empty_value_is_not_dropped_in_silence(command, words):
    with pytest.raises(InputError, match=r"^(test|--[\w-]+) is empty"):
        Parser(COMMANDS[command], words).parse()


@pytest.mark.parametrize("flag", ["--where", "--steps", "--trials", "--model", "--columns", "--work-dir"])
def test_some_options_may_be_left_empty(flag):
    assert Parser(COMMANDS["score"], [*SCORE, flag, ""]).parse() == Parser(COMMANDS["score"], SCORE).parse()


@pytest.mark.parametrize("asking", ["--draws=200", "--seed=0", "--level=0.9"])
def test_a_comparison_that_asks_for_intervals_needs_enough_speakers(asking, cli, tmp_path):
    path = tmp_path / "scores.zarr"
    dskv.Backend().score(dskv.simulate(3, 4, 8)).save(path)
    assert "There are no intervals" in cli("compare", path).out
    assert "there can be no intervals" in cli.error("compare", path, asking)


def test_help_tells_the_condition_from_the_cluster():
    assert "--test-where CONDITION Use only the recordings of this set" in help_of("score-gmm")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_every_choice(command):
    for parameter in Parser(COMMANDS[command]).signature.parameters.values():
        assert all(choice in parameter.help for choice in parameter.choices), parameter.name


def test_help_says_how_to_give_several_files():
    assert "A file that gives each segment's speaker. It may be repeated." in help_of("train")
