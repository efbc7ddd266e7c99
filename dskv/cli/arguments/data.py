"""Arguments of the commands that convert and describe data."""

from dskv.cli.arguments import options
from dskv.cli.arguments.options import NewCommand


def add_commands(command: NewCommand) -> None:
    for name, summary, written in (
        ("import", "copy embeddings, trials, scores or an enrolment map into a store", "the .zarr store"),
        ("export", "write a store as another tool's file", "the file; its suffix chooses the format"),
    ):
        convert = command(name, "data:convert", summary)
        convert.add_argument("input")
        options.output(convert, written)
        kinds = ("embeddings", "trials", "scores", "enrolment")
        convert.add_argument("--kind", choices=kinds, help="what a file holds (default: embeddings)")
        convert.add_argument("--output-format", metavar="NAME", help="the layout of trials or scores")
        convert.add_argument("--text", action="store_true", help="write a text ark")
        convert.add_argument("--write-utt2spk", metavar="FILE", help="also write the speaker labels")
        options.written(convert, "write_utt2spk")
        options.labels(convert)
        options.layout(convert, "trials or scores")

    info = command("info", "data:info", "describe a store or a file of embeddings", computes=False)
    info.add_argument("input")
    info.add_argument("--verify", action="store_true", help="read everything and check every checksum")
    options.as_json(info)
