"""The options of `encode`, validated once."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from svdcodec.base.arrays import Array
from svdcodec.base.text import Option, OptionMessage

TARGETS = ("quality", "psnr", "rmse", "size", "max_error", "lossless", "rank", "energy")
DEFAULT_QUALITY = 80
DEFAULT_EFFORT = 5
MAX_EFFORT = 9
type PerBand = float | Sequence[float] | Array


def check_integer(name: str, value: int, minimum: int, maximum: int | None = None) -> int:
    """Return `value` as an int, or raise an error that names the parameter."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < minimum or (maximum is not None and value > maximum):
        valid_range = f"{minimum} or more" if maximum is None else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be {valid_range}, not {value}")
    return operator.index(value)


def _check_number(name: str, value: object, maximum: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (0 <= float(value) <= maximum and math.isfinite(value)):
        valid_range = f"from 0 to {maximum}" if maximum < math.inf else "finite and 0 or more"
        raise ValueError(f"{name} must be {valid_range}, not {value}")


def _check_choice(name: str, value: object, *choices: str) -> None:
    if value is not None and value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


@dataclass(frozen=True, slots=True, kw_only=True)
class EncodeOptions:
    """See `svdcodec.encode` for the meaning of each field."""

    quality: float | None = None
    psnr: float | None = None
    rmse: PerBand | None = None
    size: int | None = None
    max_error: PerBand | None = None
    lossless: bool = False
    rank: int | None = None
    energy: float | None = None
    layout: Literal["patches", "plane"] | None = None
    tune: Literal["perceptual", "psnr"] | None = None
    effort: int = DEFAULT_EFFORT
    threads: int | None = None
    chunks: Sequence[int] | None = None
    max_tile_area: int | None = None
    """In pixels. It overrides each layout's own tile size."""
    residual_step: float | None = None
    """For `lossless` with a `layout`: a number of which nearly all samples are known to be multiples."""

    def __post_init__(self) -> None:
        self._check_target()
        check_integer("effort", self.effort, 0, MAX_EFFORT)
        _check_choice("layout", self.layout, "patches", "plane")
        _check_choice("tune", self.tune, "perceptual", "psnr")
        if self.layout == "patches" and self.has_rank_target:
            raise ValueError(
                OptionMessage(t"{Option(self.target or '')} needs {Option('layout', 'plane')}, not 'patches'")
            )
        if self.tune == "perceptual" and self.target not in (None, "quality", "size"):
            raise ValueError(
                OptionMessage(
                    t"{Option('tune', 'perceptual')} is for quality and size, not for {Option(self.target or '')}"
                )
            )

    def _check_target(self) -> None:
        if not isinstance(self.lossless, bool | np.bool_ | int):
            raise TypeError(f"lossless must be True or False, not {self.lossless!r}")
        targets = self._list_targets()
        if len(targets) > 1:
            raise ValueError(f"give one target, not {' and '.join(targets)}")
        for name, maximum in (("quality", 100), ("psnr", math.inf), ("energy", 1)):
            if name in targets:
                _check_number(name, getattr(self, name), maximum)
        for name in {"size", "rank"}.intersection(targets):
            check_integer(name, getattr(self, name), 1)
        for name in {"rmse", "max_error"}.intersection(targets):
            for value in np.ravel(getattr(self, name)).tolist() or [None]:
                _check_number(name, value)

    def _list_targets(self) -> list[str]:
        return [name for name in TARGETS if (self.lossless if name == "lossless" else getattr(self, name) is not None)]

    @property
    def target(self) -> str | None:
        return next(iter(self._list_targets()), None)

    @property
    def has_rank_target(self) -> bool:
        return self.rank is not None or self.energy is not None

    @property
    def has_band_targets(self) -> bool:
        """Whether `rmse` or `max_error` has a value for each band."""
        return any(bound is not None and np.ndim(bound) for bound in (self.rmse, self.max_error))

    @property
    def factor_layout(self) -> Literal["patches", "plane"] | None:
        """The layout with factors that the caller asked for, by name or by target."""
        return "plane" if self.has_rank_target else self.layout

    def replace_target(self, **target: Any) -> EncodeOptions:
        cleared: dict[str, Any] = dict.fromkeys(TARGETS) | {"lossless": False}
        tune = self.tune if target.keys() & {"quality", "size"} else None
        return replace(self, tune=tune, **cleared | target)

    def has_exact_bound(self, dtype: np.dtype, band_count: int, channel_count: int) -> bool:
        """Return whether only the source's own values meet `max_error` or `rmse`."""
        if self.max_error is None and self.rmse is None:
            return False
        bounds = self.get_band_values(band_count, channel_count)
        is_below_one_level = self.max_error is not None and dtype.kind != "f" and bounds.max() < 1
        return is_below_one_level or not bounds.any()

    def get_band_values(self, band_count: int, channel_count: int) -> Array:
        """Return `rmse` or `max_error` for each band. A value for alpha, which is exact anyway, is ignored."""
        values = np.asarray(self.max_error if self.rmse is None else self.rmse, float)
        if not values.ndim:
            return np.full(band_count, values)
        if values.shape not in ((band_count,), (channel_count,)):
            raise ValueError(
                f"{self.target} needs one value, or one for each of the {band_count} bands, not {values.size}"
            )
        return values[:band_count]
