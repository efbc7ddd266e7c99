"""The command, Python and experiment files offer the same options, each in its own spelling."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import dskv
from dskv.cli.commands import COMMANDS
from dskv.cli.parsing import Parser
from dskv.experiment import kinds, schema, sections

SOURCE = Path(dskv.__file__).parent
SCORING = [kinds.Trained, schema.Trials, schema.Data]
MEASURING = [schema.Report, sections.Costs, schema.Experiment]
GIVEN = [kinds.Given, schema.Trials]
# Each command's calls in Python, and its tables in an experiment file.
TWINS = {
    "score": ([dskv.score, dskv.Scores.save], SCORING),
    "evaluate": ([dskv.score, dskv.Scores.evaluate], SCORING + MEASURING),
    "trials": ([dskv.trials, dskv.save_trials], [schema.Trials, schema.Data]),
    "search": ([dskv.score, dskv.Scores.top_k], None),
    "find-speakers": ([dskv.find_speakers, dskv.FoundSpeakers.save], None),
    "audit": ([dskv.audit, dskv.Audit.save], None),
    "metrics": ([dskv.evaluate], GIVEN + MEASURING),
    "compare": ([dskv.compare], GIVEN + MEASURING),
    "report": ([dskv.report], GIVEN + MEASURING),
    "check-submissions": ([dskv.check_submissions], None),
    "rank": ([dskv.rank], GIVEN + MEASURING),
    "train": ([dskv.train], [kinds.Trained, schema.Data]),
    "import-kaldi": ([dskv.import_kaldi], None),
    "import-wespeaker": ([dskv.import_wespeaker], None),
    "export-kaldi": ([dskv.Backend.export_kaldi], None),
    "adapt": ([dskv.adapt], [kinds.Adapted, schema.Data, sections.Costs]),
    "train-dt": ([dskv.train_dt], [kinds.Discriminative, schema.Data, sections.Costs]),
    "interpolate": ([dskv.interpolate], None),
    "adapt-table": ([dskv.adaptation_table], None),
    "calibrate": (
        [dskv.calibrate, dskv.calibrate_model],
        [kinds.Fused, schema.Report, schema.Trials, sections.Costs],
    ),
    "fuse": ([dskv.fuse, dskv.concatenate], [kinds.Fused, schema.Trials, sections.Costs]),
    "apply": ([dskv.Fusion.apply], [kinds.Fused, schema.Trials]),
    "switch": ([dskv.score_streams, dskv.switch], [kinds.Switched, *SCORING]),
    "demo": ([dskv.experiment.demo], None),
    "run": ([dskv.experiment.run], None),
    "features": ([dskv.compute_features], [schema.Extractor, schema.Data]),
    "train-ubm": ([dskv.train_ubm], [schema.Extractor, schema.Data]),
    "train-extractor": ([dskv.train_extractor], [schema.Extractor, schema.Data]),
    "extract": ([dskv.extract], [schema.Extractor, schema.Data]),
    "score-gmm": ([dskv.score_gmm], None),
    "import": ([dskv.convert], None),
    "export": ([dskv.convert], None),
    "info": ([dskv.info], None),
}
# In Python these are a `with` block, `dskv.table`, or a method of the result.
AROUND_THE_CALL = {
    *("help", "quiet", "cluster", "workers", "threads", "work_dir", "rewrite_ids"),
    *("format", "columns", "key_format", "key_columns"),
    *("output", "output_format", "overwrite", "json", "dry_run", "det", "choices", "scores"),
    "decisions",
}
ONLY_THE_COMMAND = {
    ("find-speakers", "confidence"),  # It is `FoundSpeakers.save_confidence`.
    ("calibrate", "model"),  # It is `dskv.calibrate_model`.
    ("fuse", "vectors"),  # It is `dskv.concatenate`.
    ("search", "above"),  # It is `Scores.above`.
    ("evaluate", "neighbors"),  # Several are `dskv.sweep`.
}
ONLY_PYTHON = {
    "evaluate": {"key"},  # The key is --trials.
    "trials": {"models", "segments", "is_target"},  # They make a list from ids.
    "metrics": {"is_spoof"},  # It goes with arrays.
    "report": {"path"},  # It is --output.
    "calibrate": {"weights"},  # It is `fuse --weights` of one system.
}
# A file has a table for each set of data and for each system, and writes every kind of result.
OTHERWISE_IN_A_FILE = {
    *("enroll_where", "test_where", "train_where", "cohort_where", "trials", "backend"),
    *("names", "negate_only", "llr_only", "vectors", "length_norm"),
    *("table", "det_plot", "bayes_error_plot", "distributions_plot", "fairness_plot"),
}
# Kaldi, kubectl and squeue have flags of these names too.
OTHER_PROGRAMS_FLAGS = {
    ("exporting.py", "--num-utts"),
    ("kubernetes.py", "--output"),
    ("queues.py", "--format"),
}


def command_options(name):
    """Each option of a command by its name in Python, and the names of its positional arguments."""
    parser = Parser(COMMANDS[name])
    declared = parser.signature.parameters
    flagged = [action.dest for action in parser._actions if action.option_strings]
    options = {declared[dest].name: declared[dest] for dest in flagged if dest not in AROUND_THE_CALL}
    return options, {each.name for each in declared.values() if each.is_positional}


def keywords(calls):
    found = {}
    for call in calls:
        for name, parameter in inspect.signature(call).parameters.items():
            found.setdefault(name, []).append(parameter.default)
    return found


def test_every_command_has_its_twins():
    assert list(TWINS) == list(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_python_has_every_option_of_a_command_with_the_same_default(name):
    python = keywords(TWINS[name][0])
    for option, declared in command_options(name)[0].items():
        if (name, option) not in ONLY_THE_COMMAND:
            assert declared.default in python[option], option


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_every_option_of_its_calls(name):
    options, positional = command_options(name)
    required = inspect.Parameter.empty
    optional = {key for key, defaults in keywords(TWINS[name][0]).items() if required not in defaults}
    missing = optional - options.keys() - positional - AROUND_THE_CALL
    assert missing == ONLY_PYTHON.get(name, set())


@pytest.mark.parametrize("name", [name for name, (_, tables) in TWINS.items() if tables])
def test_an_experiment_file_has_every_option_of_a_command(name):
    keys = {key for table in TWINS[name][1] for key in table.known_keys()}
    assert command_options(name)[0].keys() - keys - OTHERWISE_IN_A_FILE == set()


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_help(name):
    assert [key for key, each in Parser(COMMANDS[name]).signature.parameters.items() if not each.doc] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_long_help_opens_with_the_common_options(name):
    parser = Parser(COMMANDS[name])
    if len(parser.signature.parameters) > 15:
        first = parser.format_help().partition("\ncommon options:\n")[2].partition("\n\n")[0]
        assert 2 <= first.count("\n  -") + 1 <= 10


def test_one_fault_is_reported_in_three_languages(cli, tmp_path):
    dskv.save_embeddings(dskv.simulate(5, 3, 4), tmp_path / "x.zarr")
    (tmp_path / "e.toml").write_text(
        'data.x.path = "x.zarr"\ntrials.t.enroll = "x"\nsystems.a = { train = "x", rank = 2 }'
    )
    assert cli.error("train", tmp_path / "x.zarr", "--rank", 2, "-o", tmp_path / "m.zarr").endswith(
        "--rank goes with --scorer plda"
    )
    assert cli.error("run", tmp_path / "e.toml").endswith('[systems.a] `rank` goes with `scorer = "plda"`')
    with pytest.raises(dskv.InputError, match=r'^`rank` goes with scorer="plda"$'):
        dskv.train(tmp_path / "x.zarr", rank=2)


def test_the_library_spells_no_flag_itself():
    ours = {flag for command in COMMANDS.values() for flag in Parser(command)._option_string_actions}
    found = []
    for path in SOURCE.rglob("*.py"):
        if path.relative_to(SOURCE).parts[0] == "cli" or path == SOURCE / "errors.py":
            continue
        tree = ast.parse(path.read_text())
        declarations = [
            node.value for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "flags"
        ]
        declared = {id(node) for value in declarations for node in ast.walk(value)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in declared:
                flags = ours.intersection(re.findall(r"--[\w-]+", node.value))
                found += [(path.name, flag) for flag in flags]
    assert set(found) == OTHER_PROGRAMS_FLAGS
