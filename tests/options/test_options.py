"""One declaration gives an option's keyword, default, range, help and errors."""

import inspect
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

import numpy as np
import pytest

from dskv.errors import FrontEnd, InputError, speaking_as
from dskv.options import Option, Options, method_from_text, parameters_of, takes_options
from dskv.registry import Registry, register


@dataclass(frozen=True)
class Filter(Options):
    name: ClassVar[str]


@dataclass(frozen=True, kw_only=True)
class Window(Options):
    """The window.

    Parameters
    ----------
    width
        Its width.

        Only Python shows this.
    shape
        Its shape.
    """

    width: Annotated[int, Option(least=1, most=9)] = 3
    shape: Literal["flat", "round"] = "flat"


@dataclass(frozen=True)
class Mean(Filter):
    name: ClassVar[str] = "mean"
    passes: int = 1
    window: Window = field(default_factory=Window)


@dataclass(frozen=True)
class Quantile(Filter):
    name: ClassVar[str] = "quantile"
    share: Annotated[float, Option(least=0, most=1)]
    passes: int = 2
    until: Annotated[float | None, Option(excludes=("passes",))] = None


class OwnFilters(Registry):
    """Test modules cannot be imported by name."""

    def _load(self, name):
        return {"mean": Mean, "quantile": Quantile}.get(name) or super()._load(name)


FILTERS = OwnFilters("filter", "dskv.test_filters", Filter, {"mean": "", "quantile": ""})
MEAN = Mean()


@takes_options
def smooth(
    values: np.ndarray,
    method: Annotated[Filter, Option(methods=FILTERS)] = MEAN,
    *,
    gains: Annotated[float | Sequence[float], Option(least=0)] = (1.0,),
    clip: Annotated[float | None, Option(excludes=("order",))] = None,
    soft: Annotated[bool, Option(needs=("clip",))] = False,
    order: int = 2,
):
    """Smooth some values.

    Parameters
    ----------
    values
        The values.

    Returns
    -------
    What it was given.
    """
    return method, gains, clip


def test_keywords_reach_the_method_and_its_groups():
    assert smooth([1], width=5, passes=4) == (Mean(4, Window(width=5)), (1.0,), None)
    assert smooth([1], "quantile", share=0.5, width=None)[0] == Quantile(0.5, 2)
    assert smooth([1], Quantile(0.1), gains=np.array([1, 2.0]))[0] == Quantile(0.1)
    assert smooth([1], None, gains=None, window=Window(shape="round"))[0].window.shape == "round"


def test_the_signature_and_the_docstring_list_every_keyword():
    shown = inspect.signature(smooth).parameters
    assert list(shown)[:5] == ["values", "method", "passes", "width", "shape"]
    assert (shown["method"].default, shown["order"].default) == ("mean", 2)
    assert (
        "width\n    For mean: its width. The default is 3.\n\n    Only Python shows this." in smooth.__doc__
    )
    assert smooth.__doc__.endswith("Returns\n-------\nWhat it was given.")
    assert parameters_of(smooth)["passes"].help.endswith("The default is 1 for mean and 2 for quantile.")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"width": 10}, "`width` must be a whole number from 1 to 9, not 10"),
        ({"width": 2.0}, "`width` must be a whole number"),
        ({"width": True}, "`width` must be a whole number"),
        ({"shape": "square"}, "`shape` must be one of flat, round, not 'square'"),
        ({"gains": [1, float("nan")]}, "`gains` must be a number of at least 0, not nan"),
        ({"gains": "1"}, "`gains` must be a number"),
        ({"soft": True}, "`soft` needs `clip`"),
        ({"clip": 1, "order": 2}, "give either `order` or `clip`, not both"),
        ({"method": "quantile", "share": 0, "until": 1, "passes": 2}, "give either `passes` or `until`"),
        ({"share": 0.5}, '`share` goes with method="quantile"'),
        ({"method": "quantile"}, 'method="quantile" needs `share`'),
        ({"method": "median"}, "unknown filter 'median': use one of mean, quantile"),
        ({"method": Mean(), "passes": 2}, "`passes` cannot be given beside"),
        ({"widht": 2}, "smooth has no option 'widht' \\(did you mean width\\?\\)"),
    ],
)
def test_bad_options_are_refused(keywords, message):
    with pytest.raises(InputError, match=message):
        smooth([1], **keywords)


@pytest.mark.parametrize(
    ("kind", "spelled"),
    [
        ("command", "--share goes with --method quantile"),
        ("experiment", '`share` goes with `method = "quantile"`'),
    ],
)
def test_errors_speak_the_language_of_the_front_end(kind, spelled):
    with speaking_as(FrontEnd(kind)), pytest.raises(InputError) as error:
        smooth([1], share=0.5)
    assert str(error.value) == spelled


def test_options_know_which_were_given_and_travel_without_that():
    window = smooth([1], width=3)[0].window
    assert window.given() == {"width": 3}
    assert Window(width=3, shape="round").given() == {"shape": "round"}
    assert pickle.dumps(window) == pickle.dumps(Window())
    assert pickle.loads(pickle.dumps(window)) == window


def test_a_method_is_made_from_text():
    assert method_from_text(FILTERS, " Quantile:0.25:3") == Quantile(0.25, 3)
    for text, message in [
        ("quantile", r"as quantile:SHARE\[:PASSES\]\[:UNTIL\]$"),
        ("quantile:x", "`share` must be"),
    ]:
        with pytest.raises(InputError, match=message):
            method_from_text(FILTERS, text)


def test_a_registered_method_brings_its_own_options():
    @register
    @dataclass(frozen=True)
    class Power(Filter):
        name: ClassVar[str] = "power"
        exponent: float = 2.0

    assert smooth([1], "power", exponent=3)[0] == Power(3)
    assert "exponent" in parameters_of(smooth, ["power"]) and "exponent" not in parameters_of(smooth)
    with pytest.raises(InputError, match="dskv has its own filter 'mean'"):
        register(Mean)
