"""Allocating the unassigned units to several splits, by one sample after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from splitkit.config.split_sizes import round_half_up
from splitkit.core.arrays import BoolArray
from splitkit.core.seeding import derive_seed
from splitkit.errors import InfeasibleSplitError
from splitkit.sampling.sampler import sample_units
from splitkit.sampling.units import UNASSIGNED, SamplingUnits


@dataclass(frozen=True)
class SplitQuota:
    """The target size of one split."""

    split: int
    row_count: int
    min_unit_count: int = 1
    other_splits: tuple[int, ...] = ()
    """Further splits or codes whose rows count toward this quota."""
    is_training: bool = False

    @property
    def splits(self) -> list[int]:
        return [self.split, *self.other_splits]


@dataclass(frozen=True)
class SampleRequest:
    """One step of an allocation: the units to select for the quota at index `step`."""

    step: int
    pool_mask: BoolArray
    target_row_count: int
    needs_unit: bool
    """Whether the split would otherwise stay empty."""
    assigned_row_count: int
    """The rows that the split has already."""
    total_row_count: int
    """The rows that this split and the later ones divide among them."""
    seed: int


type UnitSampler = Callable[[SamplingUnits, SampleRequest], BoolArray]
# Takes the units before the allocation, the quotas in the order of the steps, and the seed.
type SamplerFactory = Callable[[SamplingUnits, Sequence[SplitQuota], int], UnitSampler]


def sample_by_size(units: SamplingUnits, request: SampleRequest) -> BoolArray:
    """Select units so that each has the same chance, without regard to classes."""
    row_count, seed = request.target_row_count, request.seed
    return sample_units(
        units.sizes, units.sort_keys, request.pool_mask, row_count, seed, at_least_one=request.needs_unit
    )


def allocate_units(
    units: SamplingUnits, quotas: Sequence[SplitQuota], seed: int, create_sampler: SamplerFactory | None
) -> SamplingUnits:
    """Assign every unassigned unit. A unit that has a split keeps it, and counts toward that split's quota.

    Each step takes its part of the remaining rows in proportion to the shortfalls. The largest quota takes what is
    left, since it can best absorb the units that fit nowhere else. `create_sampler` replaces `sample_by_size`.
    """
    largest_quota = max(reversed(quotas), key=lambda quota: quota.row_count)
    quotas = [*(quota for quota in quotas if quota is not largest_quota), largest_quota]
    row_counts, unit_counts = units.count_by_split()
    assigned_counts = [int(row_counts[quota.splits].sum()) for quota in quotas]
    row_shortfalls = [max(0, quota.row_count - count) for quota, count in zip(quotas, assigned_counts, strict=True)]
    unit_shortfalls = [max(0, quota.min_unit_count - int(unit_counts[quota.splits].sum())) for quota in quotas]
    if sum(unit_shortfalls) > unit_counts[UNASSIGNED]:
        raise InfeasibleSplitError(
            f"{unit_counts[UNASSIGNED]:,} component(s) cannot fill {sum(unit_shortfalls)} split(s), "
            "and none may be empty.",
            t"Ask for fewer splits, use fewer keys, or --ignore a value that links too much.",
        )

    sample = create_sampler(units, quotas, seed) if create_sampler else sample_by_size
    unassigned_row_count = int(row_counts[UNASSIGNED])
    for step, quota in enumerate(quotas[:-1]):
        target = Fraction(row_shortfalls[step] * unassigned_row_count, max(1, sum(row_shortfalls[step:])))
        request = SampleRequest(
            step,
            pool_mask=units.splits == UNASSIGNED,
            target_row_count=round_half_up(target),
            needs_unit=unit_shortfalls[step] > 0,
            assigned_row_count=assigned_counts[step],
            total_row_count=sum(assigned_counts[step:]) + unassigned_row_count,
            seed=derive_seed(seed, step),
        )
        selected_mask = sample(units, request)
        _ensure_unit_counts(
            units, selected_mask, request.pool_mask, unit_shortfalls[step], sum(unit_shortfalls[step + 1 :])
        )
        units = units.assign_units(selected_mask, quota.split)
        unassigned_row_count -= units.count_rows(selected_mask)
        del request, selected_mask
    return units.assign_units(units.splits == UNASSIGNED, largest_quota.split)


def _ensure_unit_counts(
    units: SamplingUnits, selected_mask: BoolArray, pool_mask: BoolArray, min_selected: int, min_remaining: int
) -> None:
    """Flip the smallest units in `selected_mask`, if too few are selected or too few remain for the later splits."""
    selected_count = int(np.count_nonzero(selected_mask))
    remaining_count = int(np.count_nonzero(pool_mask)) - selected_count
    if selected_count < min_selected:
        candidates, flip_count = np.flatnonzero(pool_mask & ~selected_mask), min_selected - selected_count
    elif remaining_count < min_remaining:
        candidates, flip_count = np.flatnonzero(selected_mask), min_remaining - remaining_count
    else:
        return
    selected_mask[candidates[np.lexsort((units.sort_keys[candidates], units.sizes[candidates]))[:flip_count]]] ^= True
