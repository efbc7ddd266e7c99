"""The commands and their arguments. Only the chosen command's parser is built."""

from argparse import Namespace
from collections.abc import Sequence

from dskv.cli.arguments import adapting, audio, combining, data, experiments, measuring, scoring, training
from dskv.cli.arguments.parser import Parser, suggestion
from dskv.errors import InputError

FAMILIES = {
    "score embeddings": scoring.COMMANDS,
    "measure scores": measuring.COMMANDS,
    "make models": training.COMMANDS,
    "adapt PLDA models": adapting.COMMANDS,
    "combine systems": combining.COMMANDS,
    "run experiments": experiments.COMMANDS,
    "start from audio": audio.COMMANDS,
    "convert and inspect": data.COMMANDS,
}
COMMANDS = {command.name: command for family in FAMILIES.values() for command in family}


def overview() -> str:
    lines = ["usage: dskv COMMAND [options]", "", "A fast, exact speaker-verification back end."]
    for heading, family in FAMILIES.items():
        lines += ["", f"{heading}:", *(f"  {command.name:<18}{command.summary}" for command in family)]
    return "\n".join(
        [*lines, "", "dskv COMMAND --help lists a command's options; dskv --version gives the version."]
    )


def parse(words: Sequence[str]) -> Namespace:
    if (name := words[0]) not in COMMANDS:
        hint = " (options go after the command)" if name.startswith("-") else suggestion(name, COMMANDS)
        raise InputError(f"{name} is not a command{hint}; see dskv --help")
    return Parser(COMMANDS[name]).parse(words[1:])
